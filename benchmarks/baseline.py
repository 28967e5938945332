"""Do a benchmark's job with GDAL's programs: python -m benchmarks.baseline WAY CONFIG OUTPUT.

With one more word, gdaldem makes the PRODUCTS beside OUTPUT too.
With no words it does nothing, so that the time it takes to start can be measured and left out.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

# gdalwarp's own way to a COG is through a temporary LZW GeoTIFF, which the others may beat. With
# less memory than the job needs, -multi reads one piece while it warps another.
WAYS = {
    "straight": "-wm 2000",
    "through a GeoTIFF": "-wm 300 -of GTiff -co TILED=YES -co BLOCKXSIZE=512 -co BLOCKYSIZE=512 "
    "-co BIGTIFF=YES",
    "through a VRT": "-wm 2000 -of VRT -co BLOCKXSIZE=2048 -co BLOCKYSIZE=2048",
}
WAYS_WITH_PRODUCTS = list(WAYS)[:2]  # through a VRT, each product would warp again
PRODUCTS = "hillshade", "slope"
_COG = "-of COG -co COMPRESS=DEFLATE -co LEVEL=1 -co PREDICTOR=YES -co BIGTIFF=IF_SAFER "
_COG += "-co OVERVIEW_RESAMPLING=AVERAGE"
_SETTINGS = {
    "GDAL_CACHEMAX": "8192",
    "GDAL_NUM_THREADS": "ALL_CPUS",
    "COG_TMP_COMPRESSION": "NONE",  # or the overviews are packed with ZSTD and unpacked again
    # Or a VRT bypasses the cache, and warps all once for the overviews and once for the image.
    "GDAL_VRT_WARP_USE_DATASET_RASTERIO": "NO",
    "PROJ_NETWORK": "OFF",
}


def member(archive):
    with zipfile.ZipFile(archive) as listing:
        return next(name for name in listing.namelist() if name.endswith((".flt", ".hgt")))


def _gdal(command, *words):
    program = command.split()[0]
    proj = Path(shutil.which(program)).resolve().parents[1] / "share/proj"
    environment = os.environ | _SETTINGS | {"PROJ_DATA": str(proj)}
    subprocess.run([*command.split(), "-q", *map(str, words)], check=True, env=environment)


def _one_raster(folder, scratch):
    """Seeking in zips costs more than unpacking them first."""

    def unpacked(file):
        if file.suffix != ".zip":
            return file
        shutil.unpack_archive(file, scratch)
        return scratch / member(file)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rasters = list(pool.map(unpacked, sorted(folder.iterdir())))
    if len(rasters) == 1:
        return rasters[0]
    _gdal("gdalbuildvrt", scratch / "all.vrt", *rasters)
    return scratch / "all.vrt"


def _options(source, target):
    words = ["-t_srs", f"EPSG:{target['crs']}", "-r", target["resampling"], "-ot", "Float32"]
    words += ["-dstnodata", -9999, "-multi", "-wo", "NUM_THREADS=ALL_CPUS"]
    if step := target.get("resolution"):
        words += ["-tr", step, step, "-tap"]
    if source["crs"]:
        words += ["-s_srs", source["crs"]]
    for grid in target.get("grids", ()):
        words += ["-s_srs", f"+proj=longlat +datum=WGS84 +geoidgrids={grid}", "-vshift"]
    return [*words, "-ovr", "AUTO" if source["overviews"] else "NONE"]


def _product(name, heights, folder, scratch):
    """Make a COG at once, or through a plain GeoTIFF in `scratch`."""
    if not scratch:
        _gdal(f"gdaldem {name}", *_COG.split(), heights, folder / f"{name}.tif")
        return
    _gdal(f"gdaldem {name}", "-of", "GTiff", "-co", "BIGTIFF=YES", heights, f"{scratch}/{name}")
    _gdal("gdal_translate", *_COG.split(), f"{scratch}/{name}", folder / f"{name}.tif")


def main(way, config, output, with_products=False):
    job = json.loads(Path(config).read_text())
    (source,) = job["sources"]
    with TemporaryDirectory(dir=Path(output).parent) as scratch:
        raster = _one_raster(Path(source["path"]), Path(scratch))
        words = *_options(source, job["target"]), *WAYS[way].split(), raster
        is_straight = way == "straight"
        warped = output if is_straight else f"{scratch}/warped"
        _gdal("gdalwarp", *_COG.split() * is_straight, *words, warped)
        with ThreadPoolExecutor() as pool:  # gdaldem has one thread, so they all run at once
            places = warped, Path(output).parent, not is_straight and scratch
            made = [pool.submit(_product, it, *places) for it in PRODUCTS if with_products]
            if not is_straight:
                _gdal("gdal_translate", *_COG.split(), warped, output)
            for each in made:
                each.result()


if __name__ == "__main__" and sys.argv[1:]:
    main(*sys.argv[1:])
