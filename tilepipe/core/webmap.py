"""WebMercatorQuad, the tile grid of web maps: zoom N has 2^N tiles a side, from the north-west."""

import math

from tilepipe.core.grid import Bounds, Grid, Window

WORLD = 2 * math.pi * 6378137  # metres a side, in EPSG:3857
MAX_ZOOM = 24


def resolution(zoom: int, tile_size: int) -> float:
    return WORLD / (tile_size << zoom)


def zoom_at(step: float, tile_size: int) -> float:
    return math.log2(WORLD / tile_size / step)


def tile_bounds(tiles: Window, zoom: int) -> Bounds:
    side, half = WORLD / (1 << zoom), WORLD / 2
    west, north, east, south = (edge * side - half for edge in tiles)
    return west, -south, east, -north


def world_pixels(grid: Grid) -> Window:
    """Where a grid of some zoom lies among that zoom's pixels. It may run past the east edge."""
    step, _, west, _, _, north = grid.transform[:6]
    left = round((west + WORLD / 2) / step) % round(WORLD / step)
    return grid.window.moved(left, round((WORLD / 2 - north) / step))


def degrees(x: float, y: float) -> tuple[float, float]:
    """Longitude and latitude."""
    return 360 * x / WORLD, math.degrees(math.atan(math.sinh(2 * math.pi * y / WORLD)))
