"""Read every level of an output with other people's readers."""

import io

import numpy as np
import rasterio
import xarray
from PIL import Image
from pmtiles.reader import MemorySource, all_tiles
from pyproj import CRS, Transformer

from tests.support.rasters import read_tiff

_HALF_WORLD = 20037508.342789244


def pieces(path):
    """Yield the level, heights, longitudes and latitudes of each level, or each PMTiles tile."""
    read = {".tif": _tiff, ".zarr": _zarr, ".pmtiles": _pmtiles}[path.suffix]
    for level, heights, crs, x, y in read(path):
        convert = Transformer.from_crs(CRS(crs).to_2d(), 4326, always_xy=True).transform
        yield level, heights, *convert(*np.meshgrid(x, y))


def outline(found):
    """For each piece, its level, its shape and how many heights it has."""
    return [[level, *z.shape, int(np.isfinite(z).sum())] for level, z, _, _ in found]


def _tiff(path):
    if path.is_dir():
        path /= "mosaic.vrt"
    with rasterio.open(path) as dataset:
        crs, corner, depth = dataset.crs.to_wkt(), dataset.transform, len(dataset.overviews(1))
    for level in range(depth + 1):
        heights = read_tiff(path, level)
        rows, cols = ((np.arange(size) + 0.5) * 2**level for size in heights.shape)
        yield level, heights, crs, corner.c + corner.a * cols, corner.f + corner.e * rows


def _zarr(path):
    for level in sorted(int(group.name) for group in path.glob("[0-9]*")):
        with xarray.open_zarr(path, group=str(level), consolidated=False, chunks=None) as group:
            crs = group["spatial_ref"].attrs["crs_wkt"]
            yield level, group["elevation"].values, crs, group["x"].values, group["y"].values


def _pmtiles(path):
    """The archive must be terrarium, with voids at 0."""
    tiles = sorted(all_tiles(MemorySource(path.read_bytes())))
    finest = tiles[-1][0][0]
    for (zoom, col, row), data in tiles:
        heights = np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) @ [256, 1, 1 / 256]
        heights = np.where(heights == 32768, np.nan, heights - 32768)
        across = (np.arange(len(heights)) + 0.5) / len(heights)
        x, y = (((start + across) / 2**zoom * 2 - 1) * _HALF_WORLD for start in (col, row))
        yield finest - zoom, heights, 3857, x, -y
