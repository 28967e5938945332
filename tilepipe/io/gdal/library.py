"""GDAL's C functions that rasterio does not wrap."""

import ctypes
from functools import cache

import rasterio._base

# ctypes takes every other result for an int, which would cut these short.
_RETURN_POINTERS = (
    *("CSLDuplicate", "VSIAllocFilesystemPluginCallbacksStruct", "VSIFileFromMemBuffer"),
    *("GDALOpenEx", "GDALGetRasterBand"),
    *("GDALGetVirtualMemAuto", "CPLVirtualMemGetAddr", "CPLVirtualMemGetSize"),
)


@cache
def libgdal() -> ctypes.CDLL:
    """The very GDAL that rasterio has loaded."""
    gdal = ctypes.CDLL(rasterio._base.__file__)
    for name in _RETURN_POINTERS:
        getattr(gdal, name).restype = ctypes.c_void_p
    return gdal
