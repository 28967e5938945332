"""Surfaces whose height is known everywhere on Earth, and made-up PROJ grids."""

import numpy as np
import rasterio
from pyproj import CRS, Transformer

from tests.support.rasters import north_up, write_raster
from tilepipe.errors import collect_notices


def centres(transform, shape):
    rows, cols = np.mgrid[: shape[0], : shape[1]] + 0.5
    a, b, c, d, e, f = transform[:6]
    return c + a * cols + b * rows, f + d * cols + e * rows


def places(grid, crs=4326):
    """Where a grid's pixel centres lie in another CRS."""
    convert = Transformer.from_crs(CRS(grid.crs).to_2d(), crs, always_xy=True).transform
    return convert(*centres(grid.transform, (grid.height, grid.width)))


def globe(lon, lat):
    """Smooth across the antimeridian and the poles; it climbs at most 20 m a degree."""
    with np.errstate(invalid="ignore"):
        lon, lat = np.radians(lon), np.radians(lat)
        return np.cos(lat) * (800 * np.cos(lon) + 600 * np.sin(lon)) + 500 * np.sin(lat)


def write_surface(path, transform, shape, crs=4326, surface=globe):
    to_degrees = Transformer.from_crs(crs, 4326, always_xy=True).transform
    heights = surface(*to_degrees(*centres(transform, shape)))
    return write_raster(path, heights.astype("float32"), transform, CRS(crs).to_wkt())


def write_flat(path, height, transform=None, shape=(40, 40), crs="EPSG:4326", **profile):
    return write_raster(path, np.full(shape, height, "float32"), transform, crs, **profile)


def write_geoid(path, surface, west=0, north=60, step=0.5, size=60, point=True):
    transform = north_up(west, north, step)
    write_raster(path, surface(*centres(transform, (size, size))).astype("float32"), transform)
    with rasterio.open(path, "r+") as dataset:
        kind = "VERTICAL_OFFSET_GEOGRAPHIC_TO_VERTICAL"
        dataset.update_tags(AREA_OR_POINT="Point" if point else "Area", TYPE=kind)
        dataset.set_band_description(1, "geoid_undulation")
        dataset.transform = transform
    return path


def write_shift_grid(path, east, north, transform, size):
    """A horizontal shift, the same everywhere, in seconds of arc."""
    profile = {"width": size, "height": size, "count": 2, "dtype": "float32"}
    with rasterio.open(path, "w", "GTiff", crs=4326, transform=transform, **profile) as dataset:
        dataset.write(np.ones((2, size, size), "float32") * [[[north]], [[east]]])
        dataset.update_tags(TYPE="HORIZONTAL_OFFSET")
        dataset.descriptions = "latitude_offset", "longitude_offset"
    return path


def heard(action, *arguments):
    """What it returns, and the warnings that it gives."""
    with collect_notices() as notices:
        return action(*arguments), notices
