"""Resample one layer over an area of the target, in batches that fit in memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from tilepipe.core.grid import BLOCK, EMPTY, Heights, Window
from tilepipe.core.methods import Method
from tilepipe.core.stages import stage
from tilepipe.errors import TilepipeError
from tilepipe.kernels.interface import Axes, Backend, Launch, Mesh, Piece, Sampling
from tilepipe.model.layer import Layer, ReadWindow
from tilepipe.model.plan import WarpSpec
from tilepipe.warp.axes import axes_source_window
from tilepipe.warp.datum_shift import block_offsets, finish_shift
from tilepipe.warp.mesh import locate_part, mesh_source_window

WINDOW_PIXELS = 16 << 20  # source pixels in memory at once
_MAX_WINDOW_PIXELS = 4 * WINDOW_PIXELS  # for a single target pixel, which cannot be split
_BATCH_CELLS = 1 << 19


class Region(NamedTuple):
    """A region is the pixels to warp in one block."""

    block: Window
    pixels: Window


def warp_area(
    warp_spec: WarpSpec,
    backend: Backend,
    read: ReadWindow,
    layer: Layer,
    area: Window,
    is_wanted: Callable[[Window], bool],
) -> Heights:
    """Warp a layer over the wanted parts of an area, which may pass the target's edge."""
    target = warp_spec.output.grid.window
    regions = [
        it for it in regions_of(area, target) if layer.reaches(it.pixels) and is_wanted(it.pixels)
    ]
    return warp_layer(layer, area, {warp_spec.sampling: regions}, target, backend, read)


def regions_of(area: Window, target: Window) -> Iterator[Region]:
    """Cut an area by blocks. Beyond the target's edge, a block is its whole square."""
    for square in area.squares(BLOCK):
        if inside := square & target & area:
            yield Region(square & target, inside)
        yield from (Region(square, beyond) for beyond in (square & area).without(target))


def warp_layer(
    layer: Layer,
    area: Window,
    regions: Mapping[Sampling, list[Region]],
    target: Window,
    backend: Backend,
    read: ReadWindow,
) -> Heights:
    """Warp some regions of one layer into an array that covers `area`, and is NaN elsewhere."""
    warped, is_filled = backend.allocate(area.shape), False
    batches = (
        (sampling, *batch)
        for sampling, alike in regions.items()
        for batch in _batches(layer, area, alike, sampling.method, target)
    )
    for sampling, window, pieces in batches:
        if not is_filled and sum(piece.part.pixels for piece in pieces) < area.pixels:
            warped.fill(np.nan)
        is_filled = True
        with stage("read"):
            source = layer.read(window, read, backend.allocate(window.shape))
        with stage("warp"):
            is_wide = layer.is_wide(sampling.method)
            backend.warp(Launch(sampling, source, window, pieces, warped, is_wide))
        del source  # before the next is read
        for _, block, part, offsets in pieces:
            if offsets:
                with stage("heights"):
                    placed, whole = (each.moved(area.left, area.top) for each in (part, block))
                    finish_shift(layer, offsets, warped[part.slices(EMPTY)], placed, whole, target)
    if not is_filled:
        warped.fill(np.nan)
    return warped


def _batches(
    layer: Layer, area: Window, regions: list[Region], method: Method, target: Window
) -> Iterator[tuple[Window, list[Piece]]]:
    """Yield batches of pieces to warp, each with the one source window that they all read."""
    window, cells = EMPTY, 0
    pieces: list[Piece] = []
    for block, pixels in regions:
        with stage("locate"):
            positions, located = locate_part(layer, block, pixels, method)
        with stage("heights") if layer.shift else nullcontext():
            offsets = block_offsets(layer, block, target)
        for part, reach in _parts(layer, positions, pixels.relative_to(located), method):
            if pieces and ((window | reach).pixels > WINDOW_PIXELS or cells > _BATCH_CELLS):
                yield window, pieces
                window, cells, pieces = EMPTY, 0, []
            window |= reach
            cells += positions.origins.size // 2 if isinstance(positions, Mesh) else 0
            placed = located.relative_to(area)
            pieces.append(Piece(positions, placed, part.moved(placed.left, placed.top), offsets))
    if pieces:
        yield window, pieces


def _parts(
    layer: Layer, positions: Mesh | Axes, part: Window, method: Method
) -> Iterator[tuple[Window, Window]]:
    """Yield the parts of a block with their source windows, halving `part` until each fits."""
    if isinstance(positions, Axes):
        reach = layer.occupied(axes_source_window(positions, part))
    else:
        reach = layer.occupied(mesh_source_window(positions, part, method, layer))
    if reach.pixels > WINDOW_PIXELS and part.pixels > 1:
        for half in part.halves():
            yield from _parts(layer, positions, half, method)
    elif reach.pixels > _MAX_WINDOW_PIXELS:
        # A box reads only what the pixel covers, and a filter twice its radius each way.
        box_fits = (
            not method.is_box and reach.pixels <= _MAX_WINDOW_PIXELS * (2 * method.radius) ** 2
        )
        raise TilepipeError(
            f"target: one output pixel needs {reach.width} × {reach.height} pixels of "
            f"{layer.tiles[0].raster}, more than fit in memory. Make the output's pixels finer, "
            f"{'use `resampling: average`, ' * box_fits}or reduce it in two jobs in a row."
        )
    elif reach:
        yield part, reach
