"""Make the synthetic sources, geoid and cutlines."""

import json
import struct

import numpy as np
import rasterio
from pyproj import CRS

from tests.release.stored import ground, set_mtimes, undulation
from tests.support.rasters import north_up, write_raster, write_zip

GEOID = "inputs/us_nga_egm96_15.tif"

# Some have runs of 0 or 9, which a reader that goes through text may round away.
OUTER = [
    (10.060000000000002, 46.871234567890124),
    (10.143141592653588, 46.84999999999999),
    (10.212718281828458, 46.88333333333333),
    (10.19999999999997, 46.91000000000003),
    (10.101414213562373, 46.90577215664901),
]
HOLE = [(10.12 + 1 / 700, 46.87 + 1 / 900), (10.13, 46.88 + 1 / 300), (10.14 + 1 / 7e3, 46.875)]
ISLAND = [(10.05 + 1 / 7e3, 46.9), (10.07, 46.9 + 1 / 3e3), (10.06 + 1 / 9e3, 46.91)]
UTM_RING = [
    (581000.1000000001, 5192000.299999999),
    (583141.5926535898, 5195718.281828459),
    (588999.9999999871, 5194333.333333333),
    (587414.2135623731, 5191577.215664902),
]


def write_inputs(folder):
    inputs = folder / "inputs"
    write_ground(inputs / "plain.tif", 10, 47, (80, 120))
    write_ground(inputs / "compound.tif", 10, 47, (80, 120), "EPSG:4326+5773")
    halves = [write_ground(inputs / f"{n}.tif", 10 + n * 0.15, 47, (80, 60)) for n in (0, 1)]
    write_zip(inputs / "halves.zip", {f"dem/{half.name}": half for half in halves})
    for half in halves:
        half.unlink()
    _write_geoid(folder / GEOID)
    polygons = [[_closed(OUTER), _closed(HOLE)], [_closed(ISLAND)]]
    shape = {"type": "MultiPolygon", "coordinates": polygons}
    feature = {"type": "Feature", "properties": {}, "geometry": shape}
    (inputs / "cutline.geojson").write_text(json.dumps(feature))
    _write_shapefile(inputs / "cutline.shp", _closed(UTM_RING), 32632)
    set_mtimes(folder)


def write_ground(path, west, north, shape, crs="EPSG:4326", step=1 / 400):
    heights = np.round(_sampled(ground, west, north, step, shape) * 8) / 8
    return write_raster(path, heights, north_up(west, north, step), crs, compress="deflate")


def _sampled(surface, west, north, step, shape):
    rows, cols = np.mgrid[: shape[0], : shape[1]] + 0.5
    return surface(west + cols * step, north - rows * step).astype("float32")


def _write_geoid(path):
    write_raster(path, _sampled(undulation, 8, 49, 0.5, (10, 10)), north_up(8, 49, 0.5))
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(TYPE="VERTICAL_OFFSET_GEOGRAPHIC_TO_VERTICAL")
        dataset.set_band_description(1, "geoid_undulation")


def _closed(ring):
    return [*ring, ring[0]]


def _write_shapefile(path, ring, crs):
    """It holds one polygon of one clockwise ring, and no attributes."""
    points = np.array(ring, "<f8")
    box = struct.pack("<4d", *points.min(axis=0), *points.max(axis=0))
    shape = struct.pack("<i", 5) + box + struct.pack("<3i", 1, len(ring), 0) + points.tobytes()
    words = len(shape) // 2
    bodies = {".shp": struct.pack(">2i", 1, words) + shape, ".shx": struct.pack(">2i", 50, words)}
    for suffix, body in bodies.items():
        head = struct.pack(">i20xi", 9994, 50 + len(body) // 2) + struct.pack("<2i", 1000, 5)
        path.with_suffix(suffix).write_bytes(head + box + bytes(32) + body)
    path.with_suffix(".prj").write_text(CRS(crs).to_wkt("WKT1_ESRI"))
