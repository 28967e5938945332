"""Compute the source positions for a block of the target, as a mesh refined to a tolerance.

Blocks are fixed squares of the target grid, and so are the superblocks of 4 × 4 blocks that group
them. Nothing here depends on chunks, which is why pixels do not depend on the chunk size.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import BLOCK, EMPTY, Floats, Window
from tilepipe.core.job_caches import job_cache
from tilepipe.core.methods import MAX_WIDTH, Method
from tilepipe.kernels.interface import FAR, Axes, Mesh
from tilepipe.model.layer import Layer
from tilepipe.model.projection import wrapped
from tilepipe.warp.axes import is_separable, separable_axes

SUPERBLOCK = 4 * BLOCK
_COARSEST = 6  # cells of 2 ** 6 pixels
_FINEST_SHARED = 4
_TOLERANCE = 0.0004  # source pixels; of the promised 0.001, the rest is left for float32
_MAX_CELL_LENGTH = 512  # source pixels; float32 offsets resolve 0.00006 here


class _Superblock(NamedTuple):
    """A superblock holds the results that its 4 × 4 blocks share.

    Computing them for the whole square takes little longer than for one block.
    """

    is_separable: bool = False
    mesh: Mesh | None = None  # if one coarse mesh serves it all


def locate(layer: Layer, block: Window, method: Method) -> Mesh | Axes:
    """Return a block's source positions, as weight tables if it is separable or else as a mesh."""
    return locate_part(layer, block, block, method)[0]


def locate_part(
    layer: Layer, block: Window, part: Window, method: Method
) -> tuple[Mesh | Axes, Window]:
    """Return source positions for a part of a block, and the window that they describe.

    That is the whole block, unless each pixel needs PROJ.
    """
    if positions := _tabulated(layer, block, method):
        return positions, block
    area = block if layer.shift else part  # a datum's offsets share the mesh's corner
    return _pixel_mesh(layer.without_tiles, block, area, method), area


def _tabulated(layer: Layer, block: Window, method: Method) -> Mesh | Axes | None:
    square = next(block.squares(SUPERBLOCK))
    superblock = _superblock(layer.without_tiles, square, method)
    if superblock.is_separable and (axes := separable_axes(layer, block, method)):
        return axes
    if (whole := superblock.mesh) and square & block == block:
        cells = block.relative_to(square).coarsened(1 << whole.shift).slices(EMPTY)
        return Mesh(
            whole.shift, whole.origins[cells].copy(), whole.terms[cells].copy(), whole.margin
        )
    return _located_alone(layer.without_tiles, block, method)


@job_cache(maxsize=4)  # the parts of a chunk share blocks
def _located_alone(layer: Layer, block: Window, method: Method) -> Mesh | Axes | None:
    points = _points(layer, block, _COARSEST)
    if is_separable(layer, block, points, 1 << _COARSEST) and (
        axes := separable_axes(layer, block, method)
    ):
        return axes
    return _refined(layer, block, points, 1)


def mesh_source_window(mesh: Mesh, part: Window, method: Method, layer: Layer) -> Window:
    """Return the window of source pixels that `part` of a block may need."""
    cells = part.coarsened(1 << mesh.shift).slices(EMPTY)
    if mesh.margin:
        x, y = mesh.origins[cells].T
        return Window(int(x.min()), int(y.min()), int(x.max()), int(y.max())).grown(mesh.margin)
    centres, radii = _cell_extents(mesh.shift, mesh.terms[cells], method)
    centres += mesh.origins[cells]
    low, high = centres - radii, centres + radii
    useful = (high[..., 1] > layer.extent.top) & (low[..., 1] < layer.extent.bottom)
    if not useful.any():
        return EMPTY
    return Window.around(*low[useful].min(axis=0), *high[useful].max(axis=0))


def _cell_extents(shift: int, terms: NDArray[np.float32], method: Method) -> tuple[Floats, Floats]:
    """Return each cell's centre, relative to its origin, and the radius its pixels may read."""
    step = 1 << shift
    a, b, c, d = np.moveaxis(terms.astype(np.float64), -1, 0)
    # Both sums overestimate, the second by enough to cover rounded filter widths and tie-breaking.
    radii = (np.abs(b) + np.abs(c) + np.abs(d) * 2 * step) * (step / 2)
    if not method.is_box:
        radii += method.radius * np.clip(np.hypot(b, c) + np.abs(d) * 2 * step + 0.1, 1, MAX_WIDTH)
    return a + (b + c) * (step / 2), radii + 2


@job_cache(maxsize=64)
def _superblock(layer: Layer, square: Window, method: Method) -> _Superblock:
    points = _points(layer, square, _COARSEST)
    if is_separable(layer, square, points, 1 << _COARSEST):
        return _Superblock(is_separable=True)
    if not (mesh := _refined(layer, square, points, _FINEST_SHARED)) or mesh.origins.min() == -FAR:
        return _Superblock()
    centres, radii = _cell_extents(mesh.shift, mesh.terms, method)
    return _Superblock(mesh=replace(mesh, margin=math.ceil((np.abs(centres) + radii).max())))


def _refined(layer: Layer, area: Window, points: Floats, finest: int) -> Mesh | None:
    """Refine the coarsest `points` into a mesh that meets the tolerance.

    Return None if that would need cells of less than 2 ** `finest` pixels, or if the points are too
    far apart round the globe.
    """
    shift = _COARSEST
    if _may_alias(layer, area, 1 << shift):
        return None
    while halvings := _halvings_needed(points):
        shift -= halvings
        if shift < finest:
            return None
        points = (
            _interpolated(points, halvings) if _is_cubic(points) else _points(layer, area, shift)
        )
    corner, right, below = points[:-1, :-1], points[:-1, 1:], points[1:, :-1]
    twist = points[1:, 1:] - right - below + corner
    step = 1 << shift
    return _mesh(shift, corner, (right - corner) / step, (below - corner) / step, twist / step**2)


def _positions(layer: Layer, u: Floats, v: Floats, middle: float | None = None) -> Floats:
    """Return exact source positions at target columns `u` and rows `v`, as [row, column, x | y].

    The x values are continuous across the antimeridian where they can be.
    """
    x, y = layer.projection.to_source(*np.meshgrid(u, v))
    return np.stack([layer.unwrapped(x, middle), y], axis=-1)


def _some_positions(layer: Layer, u: Floats, v: Floats, wanted: Window) -> Floats:
    """Return a window of what `_positions` would, to the bit."""
    (row, col), (rows, cols) = divmod(u.size * v.size // 2, u.size), wanted.slices(EMPTY)
    return _positions(layer, u[cols], v[rows], _positions(layer, u[[col]], v[[row]])[0, 0, 0])


def _points(layer: Layer, block: Window, shift: int) -> Floats:
    """Return the exact source positions at the corners of cells of 2 ** `shift` pixels."""
    step = 1 << shift
    # Measuring curvature takes at least two cells.
    across, down = (max(-(-size // step), 2) + 1.0 for size in (block.width, block.height))
    return _positions(
        layer, block.left + step * np.arange(across), block.top + step * np.arange(down)
    )


def _may_alias(layer: Layer, block: Window, step: int) -> bool:
    """Return whether points are so far apart in longitude that unwrapping them could go wrong."""
    if (period := layer.projection.source_period) is None:
        return False
    nudge = 0.25
    u, v = block.left + np.array([0, nudge, 0]), block.top + np.array([0, 0, nudge])
    x = layer.projection.to_source(u, v)[0]
    return bool(np.abs(wrapped(x - x[0], period)).max() / nudge * step > period / 4)


def _is_cubic(points: Floats) -> bool:
    """Return whether cubics through the points can replace PROJ, which is ten times slower."""
    return min(points.shape[:2]) > 4 and all(
        np.abs(np.diff(points, 4, axis)).max() < _TOLERANCE / 100 for axis in (0, 1)
    )


def _interpolated(points: Floats, halvings: int) -> Floats:
    """Return the points with their spacing halved `halvings` times, by cubic interpolation."""
    down, across = (_cubic_weights(count, halvings) for count in points.shape[:2])
    finer: Floats = np.stack([down @ points[..., axis] @ across.T for axis in (0, 1)], axis=-1)
    return finer


@cache
def _cubic_weights(count: int, halvings: int) -> Floats:
    """Return Lagrange weights, as [finer point, point], on the four nearest to each finer one."""
    at = np.arange((count - 1 << halvings) + 1) / (1 << halvings)
    first = np.clip(at.astype(int) - 1, 0, count - 4)
    weights = np.zeros((at.size, count))
    for point in range(4):
        factors = [(at - first - other) / (point - other) for other in range(4) if other != point]
        weights[np.arange(at.size), first + point] = np.prod(factors, axis=0)
    return weights


def _halvings_needed(points: Floats) -> int:
    """Return how many times the cells must be halved for the mesh to meet the tolerance."""
    across, down = np.diff(points, axis=1), np.diff(points, axis=0)
    # Between points, interpolation errs by an eighth of the second differences.
    error = (np.abs(np.diff(across, axis=1)).max() + np.abs(np.diff(down, axis=0)).max()) / 8
    length = np.abs(across).max() + np.abs(down).max()
    if math.isnan(error):
        return _COARSEST
    return math.ceil(math.log2(max(math.sqrt(error / _TOLERANCE), length / _MAX_CELL_LENGTH, 1)))


@job_cache(maxsize=2)
def _pixel_mesh(layer: Layer, block: Window, part: Window, method: Method) -> Mesh:
    """Return a mesh with one cell for each pixel in a part of a block.

    This serves blocks that hold a pole, a discontinuity of the projection or the edge of the map,
    and those whose pixels each span dozens of the source's.
    """
    u, v = np.arange(block.left, block.right + 1.0), np.arange(block.top, block.bottom + 1.0)
    within = part.relative_to(block)
    centres = _some_positions(layer, u[:-1] + 0.5, v[:-1] + 0.5, within)
    corners = _some_positions(layer, u, v, within | within.moved(1, 1))

    def towards(corner: Floats) -> Floats:
        rays = corner - centres
        rays[..., 0] = wrapped(rays[..., 0], layer.projection.source_period)
        return rays

    top_left, bottom_right = _repair_rays(towards(corners[:-1, :-1]), towards(corners[1:, 1:]))
    top_right, bottom_left = _repair_rays(towards(corners[:-1, 1:]), towards(corners[1:, :-1]))
    none = np.zeros_like(centres)
    if method.is_box:
        rays = (top_left, top_right, bottom_left, bottom_right)
        low, high = np.minimum.reduce(rays), np.maximum.reduce(rays)
        return _mesh(0, centres + low, high - low, none, none)
    falling, rising = bottom_right - top_left, top_right - bottom_left
    across, down = (falling + rising) / 2, (falling - rising) / 2
    return _mesh(0, centres - (across + down) / 2, across, down, none)


def _repair_rays(one: Floats, other: Floats) -> tuple[Floats, Floats]:
    """Repair the vectors from pixel centres to two opposite corners.

    A vector that is NaN, or that crosses a discontinuity, is replaced by the reverse of the other.
    """
    first, second = (
        np.nan_to_num(np.abs(ray).sum(axis=-1, keepdims=True), nan=np.inf) for ray in (one, other)
    )
    return (
        np.nan_to_num(np.where(first > 16 * second + 1, -other, one)),
        np.nan_to_num(np.where(second > 16 * first + 1, -one, other)),
    )


def _mesh(shift: int, corner: Floats, across: Floats, down: Floats, twist: Floats) -> Mesh:
    """Pack bilinear coefficients into a Mesh. Cells with no usable position get the origin -FAR."""
    centre = corner + (across + down) * (2.0**shift / 2)
    origins = np.floor(centre)
    terms = np.stack([corner - origins, across, down, twist], axis=-1)
    lost = ~((np.abs(centre) < FAR / 2) & (np.abs(across) + np.abs(down) < FAR / 4)).all(axis=-1)
    origins[lost], terms[lost] = -FAR, 0
    return Mesh(shift, origins.astype(np.int32), terms.astype(np.float32))
