"""Copy windows of a raw float32 file straight from the page cache.

GDAL would read each row in three system calls, at four times the cost. It still parses the header
and maps the file. Use this only for files in scratch, because truncating a mapped file kills the
process.
"""

from contextlib import ExitStack
from ctypes import byref, c_char, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np
import rasterio
from rasterio.session import DummySession

from tilepipe.core.grid import EMPTY, Heights, Window
from tilepipe.io.gdal.library import libgdal

_OF_RASTER, _GF_READ = 2, 0  # GDAL_OF_RASTER, GF_Read


def copy_mapped(path: Path, driver: str, whole: Window, window: Window, out: Heights) -> bool:
    """Copy a window of a float32 file into `out` through a memory map, and return True.

    Return False, leaving `out` untouched, if GDAL cannot open or map the file. `whole` is the
    raster's full window.
    """
    gdal, x_step, y_step = libgdal(), c_int(), c_int64()
    with rasterio.Env(session=DummySession()), ExitStack() as stack:
        drivers = _string_list(driver)
        if not (dataset := c_void_p(gdal.GDALOpenEx(bytes(path), _OF_RASTER, drivers, None, None))):
            return False
        stack.callback(gdal.GDALClose, dataset)
        band = c_void_p(gdal.GDALGetRasterBand(dataset, 1))
        options = _string_list("USE_DEFAULT_IMPLEMENTATION=NO")  # the default one traps SIGSEGV
        memory = c_void_p(
            gdal.GDALGetVirtualMemAuto(band, _GF_READ, byref(x_step), byref(y_step), options)
        )
        if not memory:  # for example, the file's byte order is not native
            return False
        stack.callback(gdal.CPLVirtualMemFree, memory)
        size, address = gdal.CPLVirtualMemGetSize(memory), gdal.CPLVirtualMemGetAddr(memory)
        content = memoryview((c_char * size).from_address(address))
        shape, strides = whole.shape, (y_step.value, x_step.value)
        out[:] = np.ndarray(shape, np.float32, content, strides=strides)[window.slices(EMPTY)]
    return True


def _string_list(word: str) -> object:
    return (c_char_p * 2)(word.encode())
