"""Find where the sources' extents overlap, and where they enclose a gap."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from rasterio.features import shapes

from tilepipe.core.grid import EMPTY, Bounds, Grid, Window
from tilepipe.model.layer import Layer, Overlap, PlacedRaster

_COLLAR = 16  # pixels that neighbouring tiles of one product may share
_ABUT_TOLERANCE = 0.01  # source pixels; tiles this close together count as touching


def overlaps(tiles: Sequence[PlacedRaster]) -> Iterator[Overlap]:
    """Yield each tile that earlier tiles overlap, paired with the one that overlaps it most.

    A narrow overlap, such as the collar that neighbouring tiles of one product share, is ignored.
    """
    size = max(max(tile.window.shape) for tile in tiles)
    earlier: dict[Window, list[PlacedRaster]] = defaultdict(list)
    for tile in tiles:
        at, squares = tile.window, list(tile.window.squares(size))
        near = (other for square in squares for other in earlier[square])
        above = [other for other in near if _overlap_exceeds_collar(other.window, at)]
        if above:
            yield Overlap(max(above, key=lambda other: (other.window & at).pixels), tile)
        for square in squares:
            earlier[square].append(tile)


def enclosed_gaps(layers: Sequence[Layer], grid: Grid) -> list[Bounds]:
    """Return the bounds of each area that sources surround but do not cover, largest first."""
    tiles = sum(len(layer.tiles) for layer in layers)
    if tiles < 3:
        return []
    side = min(max(16 * math.isqrt(tiles), 128), 1024)
    step = -(-max(grid.width, grid.height) // side)
    cells = grid.window.coarsened(step)
    uncovered = np.ones(cells.shape, bool)
    for layer in layers:
        for tile in layer.tiles:
            for footprint in tile.footprints:
                part = footprint.coarsened(step)
                v, u = (np.mgrid[part.slices(EMPTY)] + 0.5) * step
                uncovered[part.slices(cells)] &= ~layer.tile_covers(tile, u, v, _ABUT_TOLERANCE)

    a, _, c, _, e, f = grid.transform[:6]
    gaps = []
    for shape, _ in shapes(uncovered.view(np.uint8), uncovered):
        outline = np.array(shape["coordinates"][0], int)
        gap = Window(*outline.min(axis=0).tolist(), *outline.max(axis=0).tolist())
        if gap.grown(1) & cells == gap.grown(1):
            gaps.append(gap)
    gaps.sort(key=lambda gap: -gap.pixels)
    x, y = a * step, e * step
    return [(c + x * g.left, f + y * g.bottom, c + x * g.right, f + y * g.top) for g in gaps]


def _overlap_exceeds_collar(one: Window, other: Window) -> bool:
    """Return whether two windows overlap by more than a collar along both axes."""
    sizes = zip((one & other).shape, one.shape, other.shape, strict=True)
    return all(shared > min(_COLLAR, first / 8, second / 8) for shared, first, second in sizes)
