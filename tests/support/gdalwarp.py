"""gdalwarp itself, from the GDAL inside rasterio's wheel, which ships no programs.

python -m tests.support.gdalwarp SOURCE DESTINATION [gdalwarp's options]
"""

import ctypes
import sys

import rasterio
import rasterio._base


def gdalwarp(sources, destination, options):
    gdal = ctypes.CDLL(rasterio._base.__file__)
    pointer = ctypes.c_void_p

    def call(name, *arguments):
        function = gdal[name]
        function.restype = pointer
        if not (result := function(*arguments)):
            raise RuntimeError(f"{name} failed for {sources} {options}")
        return pointer(result)

    words = [str(option).encode() for option in options]
    with rasterio.Env():
        opened = [call("GDALOpen", str(source).encode(), 0) for source in sources]
        parsed = call("GDALWarpAppOptionsNew", (ctypes.c_char_p * (len(words) + 1))(*words), None)
        inputs = (pointer * len(opened))(*opened)
        made = call("GDALWarp", str(destination).encode(), None, len(opened), inputs, parsed, None)
        for dataset in (made, *opened):
            gdal.GDALClose(dataset)
        gdal.GDALWarpAppOptionsFree(parsed)


if __name__ == "__main__":
    gdalwarp([sys.argv[1]], sys.argv[2], sys.argv[3:])
