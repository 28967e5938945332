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

from tilepipe.core.grid import NOWHERE, Heights, Window
from tilepipe.io.gdal.library import libgdal

_AS_RASTER, _TO_READ = 2, 0  # GDAL_OF_RASTER, GF_Read


def copy_mapped(path: Path, driver: str, whole: Window, window: Window, out: Heights) -> bool:
    """Copy a window of a float32 file into `out` through a memory map, and return True.

    Return False, leaving `out` untouched, if GDAL cannot open or map the file. `whole` is the
    raster's full window.
    """
    gdal, across, down = libgdal(), c_int(), c_int64()
    with rasterio.Env(session=DummySession()), ExitStack() as stack:
        drivers = _listed(driver)
        if not (dataset := c_void_p(gdal.GDALOpenEx(bytes(path), _AS_RASTER, drivers, None, None))):
            return False
        stack.callback(gdal.GDALClose, dataset)
        band = c_void_p(gdal.GDALGetRasterBand(dataset, 1))
        options = _listed("USE_DEFAULT_IMPLEMENTATION=NO")  # the default one traps SIGSEGV
        memory = c_void_p(
            gdal.GDALGetVirtualMemAuto(band, _TO_READ, byref(across), byref(down), options)
        )
        if not memory:  # for example, the file's byte order is not native
            return False
        stack.callback(gdal.CPLVirtualMemFree, memory)
        size, address = gdal.CPLVirtualMemGetSize(memory), gdal.CPLVirtualMemGetAddr(memory)
        content = memoryview((c_char * size).from_address(address))
        shape, strides = whole.shape, (down.value, across.value)
        out[:] = np.ndarray(shape, np.float32, content, strides=strides)[window.slices(NOWHERE)]
    return True


def _listed(word: str) -> object:
    return (c_char_p * 2)(word.encode())
