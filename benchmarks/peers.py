"""The other tools, each at its best: python -m benchmarks.peers TOOL JOB_JSON."""

import ctypes
import json
import os
import sys
import tempfile
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

if __name__ == "__main__":
    sys.modules["boto3"] = None  # rasterio would import it, as no gdalwarp does

import rasterio
import rasterio.errors
import rasterio.shutil

from tests.support.gdalwarp import gdalwarp

COG = {
    "COMPRESS": "DEFLATE",
    "LEVEL": 1,
    "PREDICTOR": "YES",
    "OVERVIEW_RESAMPLING": "AVERAGE",
    "NUM_THREADS": "ALL_CPUS",
    "BIGTIFF": "IF_SAFER",
}
BETWEEN = {
    "GTiff": {"TILED": "YES", "BLOCKXSIZE": 512, "BLOCKYSIZE": 512, "BIGTIFF": "YES"},
    "VRT": {"BLOCKXSIZE": 2048, "BLOCKYSIZE": 2048},  # the threads share one block at a time
}
GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 8 << 30,
    "GDAL_NUM_THREADS": "ALL_CPUS",
    "COG_TMP_COMPRESSION": "NONE",  # or the overviews are packed with ZSTD and unpacked again
    # Or a VRT bypasses the cache, and warps all once for the overviews and once for the image.
    "GDAL_VRT_WARP_USE_DATASET_RASTERIO": "NO",
}


def member(archive):
    with zipfile.ZipFile(archive) as listing:
        return next(name for name in listing.namelist() if name.endswith((".flt", ".hgt")))


def build_vrt(path, sources):
    gdal = ctypes.CDLL(rasterio._base.__file__)
    gdal.GDALBuildVRT.restype = ctypes.c_void_p
    names = (ctypes.c_char_p * (len(sources) + 1))(*(str(each).encode() for each in sources))
    with rasterio.Env():
        made = gdal.GDALBuildVRT(str(path).encode(), len(sources), None, names, None, None)
        gdal.GDALClose(ctypes.c_void_p(made))
    return path


def unzipped(archives, folder):
    """One raster of them all. Seeking in many zips costs more than unpacking them first."""

    def unzip(archive):
        with zipfile.ZipFile(archive) as listing:
            listing.extractall(folder)
        return folder / member(archive)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rasters = list(pool.map(unzip, archives))
    return build_vrt(folder / "all.vrt", rasters) if len(rasters) > 1 else rasters[0]


def run_gdalwarp(job, folder, unzip=True, through=None, megabytes=2000):
    """Straight to a COG, or `through` a file of that kind and then as gdal_translate would.

    gdalwarp's own way to a COG is through a temporary LZW GeoTIFF, which a plain one beats.
    With fewer `megabytes` than the job needs, -multi reads one piece while it warps another.
    """
    archives = job["archives"]
    source = f"/vsizip/{archives[0]}/{member(archives[0])}"
    if unzip or len(archives) > 1:
        source = unzipped(archives, folder)
    options = ["-t_srs", f"EPSG:{job['crs']}", "-r", "lanczos", "-ot", "Float32"]
    options += ["-tr", job["resolution"], job["resolution"], "-tap"] if job["resolution"] else []
    options += ["-multi", "-wo", "NUM_THREADS=ALL_CPUS", "-wm", megabytes]
    with rasterio.Env(**GDAL_SETTINGS):
        if through:
            gdalwarp([source], folder / "warped", [*options, *_output(through, BETWEEN[through])])
            rasterio.shutil.copy(folder / "warped", job["output"], driver="COG", **COG)
        else:
            gdalwarp([source], job["output"], [*options, *_output("COG", COG)])


def _output(driver, creation):
    pairs = (("-co", f"{key}={value}") for key, value in creation.items())
    return ["-of", driver, *(word for pair in pairs for word in pair)]


def run_odc_geo(job, folder):
    """Its lanczos does not widen when shrinking, and it pads the COG for its overviews."""
    import rioxarray
    from odc.geo.cog import save_cog_with_dask
    from odc.geo.xr import xr_reproject

    # rasterio hushes this for each array that it wraps, but threads undo each other's hushing.
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    path = unzipped(job["archives"], folder)
    source = rioxarray.open_rasterio(path, chunks=2048, lock=False).squeeze("band", drop=True)
    settings = {"resolution": job["resolution"] or "auto", "chunks": (2048, 2048)}
    warped = xr_reproject(source, f"EPSG:{job['crs']}", resampling="lanczos", **settings)
    options = {"compression": "deflate", "level": 1, "predictor": 3, "blocksize": 512}
    save_cog_with_dask(
        warped, job["output"], overview_resampling="average", stats=False, **options
    ).compute()


def run_xarray_spatial(job, folder):
    """On the GPU. It has no lanczos, so it gets the cheaper cubic.

    Install xarray-spatial[geotiff], on Python 3.12 or later: without that extra it packs with zlib.
    """
    import cupy
    import rioxarray
    from xrspatial.geotiff import to_geotiff
    from xrspatial.reproject import reproject

    source = rioxarray.open_rasterio(unzipped(job["archives"], folder), masked=True)
    source = source.squeeze("band", drop=True)
    crs, source = source.rio.crs.to_wkt(), source.copy(data=cupy.asarray(source.values))
    settings = {"source_crs": crs, "resolution": job["resolution"], "resampling": "cubic"}
    warped = reproject(source, f"EPSG:{job['crs']}", **settings).astype("float32")
    warped = warped.compute()  # it is lazy if it would fill half of the GPU's memory
    options = {"compression": "deflate", "compression_level": 1, "predictor": 3, "tile_size": 512}
    to_geotiff(
        warped.copy(data=warped.data.get()), job["output"], crs=job["crs"], cog=True, **options
    )


TOOLS = {
    "gdalwarp": partial(run_gdalwarp, unzip=False),
    "gdalwarp, unzipped": run_gdalwarp,
    "gdalwarp through a VRT": partial(run_gdalwarp, through="VRT"),
    "gdalwarp through a GeoTIFF": partial(run_gdalwarp, through="GTiff"),
    "gdalwarp through a GeoTIFF, in pieces": partial(run_gdalwarp, through="GTiff", megabytes=300),
    "odc-geo": run_odc_geo,
    "xarray-spatial": run_xarray_spatial,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        TOOLS[sys.argv[1]](json.loads(sys.argv[2]), Path(scratch))
