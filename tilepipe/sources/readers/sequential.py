"""Decode once the formats that can only be read from their start, or column by column."""

import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from tilepipe.io import gdal
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers import text

DRIVER = "GTiff"  # of what they are decoded to

_SLOW = ("AAIGrid", "GRASSASCIIGrid", "GSAG", "XYZ", "USGSDEM", "DTED")
_STRIP_PIXELS = 16 << 20
_one_xyz = threading.Lock()  # GDAL keeps the points of one column-ordered file for all threads


def is_slow(driver: str) -> bool:
    return driver in _SLOW


def in_place(raster: Raster, path: Path) -> None:
    """Replace the file at `path` with a plain TIFF of the same stored values."""
    decoded, is_xyz = path.with_name(f"{path.name}.decoded"), raster.driver == "XYZ"
    with (
        _one_xyz if is_xyz else nullcontext(),
        gdal.explained(raster),
        gdal.opened(str(path), [raster.driver]) as dataset,
    ):
        voids = text.asc_voids(raster, path) if raster.driver == "AAIGrid" else np.empty(0, int)
        height, width = dataset.shape
        rows = height if is_xyz else max(_STRIP_PIXELS // width, 1)
        with rasterio.open(decoded, "w", DRIVER, width, height, 1, dtype="float32") as plain:
            for top in range(0, height, rows):
                strip = Window(0, top, width, min(rows, height - top))
                values = dataset.read(1, window=strip, out_dtype=np.float32)
                first, last = np.searchsorted(voids, [top * width, (top + rows) * width])
                values.flat[voids[first:last] - top * width] = np.nan
                if is_xyz:
                    text.void_missing_points(raster, path, values, dataset.nodata)
                plain.write(values, 1, window=strip)
                if raster.masked:
                    plain.write_mask(dataset.read_masks(1, window=strip), window=strip)
    decoded.replace(path)
