"""Draw a plan as a map of where each source lies in the target, with the chunks on top."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tilepipe.core.grid import Floats, Window, to_pixels
from tilepipe.core.humanize import counted
from tilepipe.explain.figure import FONT, INK, SWATCH_PX, Figure, fitted
from tilepipe.model.layer import Layer, PlacedRaster
from tilepipe.model.plan import Chunk, Plan
from tilepipe.planning.crs import name_of

Owners = NDArray[np.int_]  # for each pixel of the map, the number of the tile that shows there

_SIDE = 900
_LAYERS = (166, 201, 232), (247, 208, 150), (203, 186, 226), (238, 228, 150), (200, 178, 160)
_VOID, _GAP, _DONE = (255, 255, 255), (220, 40, 40), (20, 150, 70)
_MIN_CHUNK = 6  # map pixels; outlines of smaller chunks would hide everything else


def plan_map(plan: Plan, to_do: Collection[Chunk]) -> Image.Image:
    """Draw the map, shading every chunk that is not in `to_do` as done."""
    grid = plan.spec.grid
    width, height = fitted(grid.width * grid.transform.a, grid.height * -grid.transform.e, _SIDE)
    scale = np.array([width / grid.width, height / grid.height] * 2)
    tiles = [(n, layer, tile) for n, layer in enumerate(plan.layers) for tile in layer.tiles]
    owners = np.full((height, width), -1)
    for number, (_, layer, tile) in reversed(list(enumerate(tiles))):  # earlier ones on top
        _paint(owners, number, layer, tile, scale)
    colours = np.array([*(_LAYERS[n % len(_LAYERS)] for n, _, _ in tiles), _VOID], np.uint8)[owners]
    colours[1:][owners[1:] != owners[:-1]] = INK
    colours[:, 1:][owners[:, 1:] != owners[:, :-1]] = INK

    body = Image.fromarray(colours)
    draw, waiting = ImageDraw.Draw(body, "RGBA"), {chunk.square for chunk in to_do}
    for chunk in plan.chunks:
        shade = None if chunk.square in waiting else (*_DONE, 128)
        lines = (255, 255, 255, 200) if chunk.square.width * scale[0] > _MIN_CHUNK else shade
        if lines:
            draw.rectangle((scale * chunk.square).tolist(), shade, lines)
    for west, south, east, north in plan.gaps:
        corners = to_pixels(grid.transform, np.array([west, east]), np.array([north, south]))
        box = scale * np.transpose(corners).ravel() + [-2, -2, 2, 2]
        draw.rectangle(box.tolist(), (*_GAP, 70), _GAP, 3)
    for number, (_, _, tile) in enumerate(tiles):
        _label(draw, owners, number, tile, scale)

    figure = Figure(
        body,
        f"{counted(len(tiles), 'raster')} in {counted(len(plan.layers), 'layer')}, "
        f"{len(to_do)} of {counted(len(plan.chunks), 'chunk')} to do",
        f"{grid.width} x {grid.height} pixels in {name_of(grid.crs)}",
    )
    shown = _LAYERS[: len(plan.layers)]
    figure.add_legend(_swatch(*shown), "layers, top first" if len(shown) > 1 else "sources")
    done = tuple((under + over) // 2 for under, over in zip(shown[0], _DONE, strict=True))
    for colour, label in (done, "chunks done"), (_VOID, "no source"), (_GAP, "enclosed gap"):
        figure.add_legend(_swatch(colour), label)
    return figure.image


def _on_map(tile: PlacedRaster, owners: Owners, scale: Floats) -> Iterator[Window]:
    """Convert a tile's footprints from target pixels to map pixels, clipped to the map."""
    whole = Window(0, 0, *owners.shape[::-1])
    return filter(None, (Window.around(*scale * each) & whole for each in tile.footprints))


def _paint(owners: Owners, number: int, layer: Layer, tile: PlacedRaster, scale: Floats) -> None:
    """Set `owners` to `number` at each map pixel that the tile covers."""
    for box in _on_map(tile, owners, scale):
        rows, cols = np.mgrid[box.top : box.bottom, box.left : box.right] + 0.5
        inside = layer.tile_covers(tile, cols / scale[0], rows / scale[1])
        is_speck = min(box.shape) <= 2 and not inside.any()
        owners[box.top : box.bottom, box.left : box.right][inside | is_speck] = number


def _label(
    draw: ImageDraw.ImageDraw, owners: Owners, number: int, tile: PlacedRaster, scale: Floats
) -> None:
    """Label a tile with the name of its outermost file, if that fits in the tile's visible part."""
    name = " ".join(tile.raster.files[0].outermost.location.name.split())
    half = round(FONT.getlength(name) / 2) + 2
    for box in _on_map(tile, owners, scale):
        x, y = (box.left + box.right) // 2, (box.top + box.bottom) // 2
        if box.width > 2 * half and (owners[y, x - half : x + half] == number).all():
            draw.text((x, y), name, INK, FONT, "mm")


def _swatch(*colours: tuple[int, ...]) -> Image.Image:
    row = Image.fromarray(np.array([colours], np.uint8))
    return row.resize((SWATCH_PX * len(colours), SWATCH_PX), Image.Resampling.NEAREST)
