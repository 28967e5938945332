"""How the sources' rectangles lie together: where tiles overlap, and where they leave a hole."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from rasterio.features import shapes

from tilepipe.core.grid import NOWHERE, Bounds, Grid, Window
from tilepipe.model.layer import Layer, Overlap, PlacedRaster

_COLLAR = 16  # pixels that neighbouring tiles of one product may share
_HAIRLINE = 0.01  # source pixels between tiles that still abut


def overlaps(tiles: Sequence[PlacedRaster]) -> Iterator[Overlap]:
    """Each tile of a layer that lies under others by more than a collar, with the chief of them."""
    size = max(max(tile.window.shape) for tile in tiles)
    earlier: dict[Window, list[PlacedRaster]] = defaultdict(list)
    for tile in tiles:
        at, squares = tile.window, list(tile.window.squares(size))
        near = (other for square in squares for other in earlier[square])
        above = [other for other in near if _is_broad(other.window, at)]
        if above:
            yield Overlap(max(above, key=lambda other: (other.window & at).pixels), tile)
        for square in squares:
            earlier[square].append(tile)


def enclosed_gaps(layers: Sequence[Layer], grid: Grid) -> list[Bounds]:
    """The areas with sources all round and none within, largest first."""
    tiles = sum(len(layer.tiles) for layer in layers)
    if tiles < 3:
        return []
    side = min(max(16 * math.isqrt(tiles), 128), 1024)
    step = -(-max(grid.width, grid.height) // side)
    cells = grid.window.coarsened(step)
    bare = np.ones(cells.shape, bool)
    for layer in layers:
        for tile in layer.tiles:
            for footprint in tile.footprints:
                part = footprint.coarsened(step)
                v, u = (np.mgrid[part.slices(NOWHERE)] + 0.5) * step
                bare[part.slices(cells)] &= ~layer.lies_under(tile, u, v, _HAIRLINE)

    a, _, c, _, e, f = grid.transform[:6]
    gaps = []
    for shape, _ in shapes(bare.view(np.uint8), bare):
        outline = np.array(shape["coordinates"][0], int)
        gap = Window(*outline.min(axis=0).tolist(), *outline.max(axis=0).tolist())
        if gap.grown(1) & cells == gap.grown(1):
            gaps.append(gap)
    gaps.sort(key=lambda gap: -gap.pixels)
    x, y = a * step, e * step
    return [(c + x * g.left, f + y * g.bottom, c + x * g.right, f + y * g.top) for g in gaps]


def _is_broad(one: Window, other: Window) -> bool:
    sizes = zip((one & other).shape, one.shape, other.shape, strict=True)
    return all(shared > min(_COLLAR, first / 8, second / 8) for shared, first, second in sizes)
