"""Read a cutline's polygons, with the vector drivers in rasterio's GDAL."""

import ctypes
import json
from collections.abc import Iterator
from ctypes import c_char_p, c_void_p
from typing import Any

import numpy as np
import rasterio
from pyproj import CRS, Transformer

from tilepipe.core.grid import Floats
from tilepipe.errors import TilepipeError
from tilepipe.io.gdal.library import libgdal
from tilepipe.model.cutline import Polygon
from tilepipe.planning.crs import cylinder, horizontal, name_of

MAX_VERTICES = 200_000  # they travel with every task
_STEPS = 500  # along the outline's longer side; a straight edge bends in another CRS
_OPEN_VECTOR = 4


def read_cutline(path: str, crs: str, assumed_crs: str) -> list[Polygon]:
    """In `crs`. A file that names none of its own is in `assumed_crs`, as for gdalwarp."""
    own_crs, shapes = _features(path)
    polygons = [polygon for shape in shapes for polygon in _polygons(shape, path)]
    if not polygons:
        raise _wrong(path, "it holds no polygon", "Check the file")
    vertices = np.concatenate([ring for polygon in polygons for ring in polygon])
    if len(vertices) > MAX_VERTICES:
        raise _wrong(path, f"it has over {MAX_VERTICES} vertices", "Simplify it")

    source, target = CRS(own_crs or assumed_crs).to_2d(), horizontal(crs)
    period = world.period if (world := cylinder(crs)) else None
    if source.equals(target, ignore_axis_order=True):
        return [Polygon(rings, period) for rings in polygons]
    convert = Transformer.from_crs(source, target, always_xy=True).transform
    step = float(np.ptp(vertices, axis=0).max()) / _STEPS
    placed = [[np.stack(convert(*_dense(r, step).T), axis=1) for r in rings] for rings in polygons]
    if not all(np.isfinite(ring).all() for rings in placed for ring in rings):
        raise _wrong(path, f"it lies outside what {name_of(target)} can show", "Check its CRS")
    if period:
        for rings in placed:
            _join_across_antimeridian(rings, period, path)
    return [Polygon(rings, period) for rings in placed]


def _join_across_antimeridian(rings: list[Floats], period: float, path: str) -> None:
    """In place. Their vertices are close together, so a long step is a jump."""
    for ring in rings:
        x = ring[:, 0] = np.unwrap(ring[:, 0], period=period)
        if abs(x[-1] - x[0]) > period / 2:
            raise _wrong(path, "it goes round a pole", "Draw it in the target's CRS")
        middle = (rings[0][:, 0].min() + rings[0][:, 0].max()) / 2
        ring[:, 0] += period * np.round((middle - (x.min() + x.max()) / 2) / period)


def _features(path: str) -> tuple[str, list[dict[str, Any]]]:
    """The CRS of the file's first layer, and its geometries as GeoJSON."""
    gdal = libgdal()

    def call(name: str, *arguments: object) -> c_void_p:
        return c_void_p(getattr(gdal, name)(*arguments))

    def taken(text: c_void_p) -> str:
        value = c_char_p(text.value).value or b""
        gdal.VSIFree(text)
        return value.decode()

    name = f"/vsizip/{path}" if path.lower().endswith(".zip") else path
    with rasterio.Env():
        if not (dataset := call("GDALOpenEx", name.encode(), _OPEN_VECTOR, None, None, None)):
            raise _wrong(path, "it does not open", "Use GeoJSON, a shapefile or a GeoPackage")
        wkt, shapes = c_void_p(), []
        if layer := call("GDALDatasetGetLayer", dataset, 0):
            if crs := call("OGR_L_GetSpatialRef", layer):
                gdal.OSRExportToWkt(crs, ctypes.byref(wkt))
            while feature := call("OGR_L_GetNextFeature", layer):
                if geometry := call("OGR_F_GetGeometryRef", feature):
                    shapes.append(taken(call("OGR_G_ExportToJson", geometry)))
                gdal.OGR_F_Destroy(feature)
        gdal.GDALClose(dataset)
    return taken(wkt), [json.loads(shape or '{"type": "curve"}') for shape in shapes]


def _polygons(shape: dict[str, Any], path: str) -> Iterator[list[Floats]]:
    if shape["type"] not in ("Polygon", "MultiPolygon"):
        raise _wrong(path, f"it holds a {shape['type']}", "Keep only polygons in it")
    for rings in shape["coordinates"] if shape["type"] != "Polygon" else [shape["coordinates"]]:
        if rings:
            yield [np.array(ring, np.float64)[:, :2] for ring in rings]


def _dense(ring: Floats, step: float) -> Floats:
    cuts = np.maximum(np.ceil(np.hypot(*np.diff(ring, axis=0).T) / (step or 1)), 1)
    marks = np.concatenate([[0], np.cumsum(cuts)])
    return np.stack([np.interp(np.arange(marks[-1] + 1), marks, axis) for axis in ring.T], axis=1)


def _wrong(path: str, cause: str, remedy: str) -> TilepipeError:
    return TilepipeError(f"target.cutline: {path}: {cause}. {remedy}.")
