"""Number the tiles of a web map along a Hilbert curve, which keeps neighbours close together."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]


def tile_ids(zoom: int, cols: ArrayLike, rows: ArrayLike) -> Integers:
    """Return the tiles' positions on the Hilbert curve, numbered after all tiles of lower zooms."""
    x, y = np.asarray(cols, np.int64), np.asarray(rows, np.int64)
    ids = np.full(x.shape, _first_id(zoom))
    for bit in reversed(range(zoom)):
        east, south = x >> bit & 1, y >> bit & 1
        ids += (3 * east ^ south) << 2 * bit
        x, y = _rotated(x, y, east, south, 1 << bit)
    return ids


def tile_zxy(tile_id: int) -> tuple[int, int, int]:
    """Return the zoom, column and row of a tile ID."""
    zoom = ((3 * tile_id + 1).bit_length() - 1) // 2
    along, x, y = tile_id - _first_id(zoom), 0, 0
    for bit in range(zoom):
        east = along >> 2 * bit + 1 & 1
        south = along >> 2 * bit & 1 ^ east
        if not south:
            x, y = ((1 << bit) - 1 - y, (1 << bit) - 1 - x) if east else (y, x)
        x, y = x + (east << bit), y + (south << bit)
    return zoom, x, y


def _first_id(zoom: int) -> int:
    return ((1 << 2 * zoom) - 1) // 3


def _rotated(
    x: Integers, y: Integers, east: Integers, south: Integers, side: int
) -> tuple[Integers, Integers]:
    """Rotate or mirror coordinates within their quadrant, for the curve's next finer level."""
    mirror = (side - 1) * east
    return np.where(south, x, y ^ mirror), np.where(south, y, x ^ mirror)
