"""Cutlines are read from each format and under any name, to the same bytes."""

import json
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from pyogrio import raw
from pyproj import CRS, Transformer

from tests.support.jobs import job
from tests.support.rasters import hills, write_raster
from tilepipe.errors import TilepipeError
from tilepipe.planning.cutline import read_cutline

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

WGS84, BRITISH = CRS(4326).to_wkt(), CRS(27700).to_wkt()
FORMATS = ["geojson", "shp", "zip", "gpkg"]
RING = [[10.02, 46.91], [10.04, 46.97], [10.11, 46.93], [10.02, 46.91]]


def polygon(ring=RING):
    kind = 3 if len(ring[0]) == 2 else 1003
    return struct.pack("<BIII", 1, kind, 1, len(ring)) + np.array(ring, "<f8").tobytes()


def write(folder, suffix, shapes, crs="EPSG:4326", prj=None, **options):
    path = folder / f"cut.{'shp' if suffix == 'zip' else suffix}"
    raw.write(path, np.array(shapes, object), [], [], geometry_type="Unknown", crs=crs, **options)
    if prj:
        path.with_suffix(".prj").write_text(prj)
    if suffix == "zip":
        shutil.move(shutil.make_archive(f"{folder}-cut", "zip", folder), folder / "cut.zip")
    return folder / f"cut.{suffix}"


def rings(path, crs=WGS84, assumed_crs=WGS84):
    return [ring.tolist() for p in read_cutline(str(path), crs, assumed_crs) for ring in p.rings]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["cut", "a b", "a!b", "a#b", "a?b", "a;b", "é山"])
def test_each_format_is_read_under_any_name(tmp_path, suffix, name):
    write(tmp_path, suffix, [polygon()], "EPSG:27700")
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_stem(name))
    assert rings(tmp_path / f"{name}.{suffix}", BRITISH) == [RING]


@pytest.mark.parametrize("suffix", FORMATS)
def test_heights_and_missing_shapes_are_left_out(tmp_path, suffix):
    shapes = [polygon([[*vertex, 5] for vertex in RING]), None, struct.pack("<BII", 1, 3, 0)]
    assert rings(write(tmp_path, suffix, shapes)) == [RING]


def test_coordinates_keep_the_rounding_that_fingerprints_depend_on(tmp_path):
    ring = [[0.1 + 0.2, 1 / 30], [1, 46.99999999999999], [2, 0], [0.1 + 0.2, 1 / 30]]
    (read,) = rings(write(tmp_path, "gpkg", [polygon(ring)]))
    assert read[:2] == [[0.3, 0.033333333333333], [1, 47]]


def test_only_the_first_layer_is_read(tmp_path):
    write(tmp_path, "gpkg", [polygon()], layer="z")
    assert rings(write(tmp_path, "gpkg", [polygon(RING[::-1])], layer="a")) == [RING]


def test_a_file_with_no_crs_is_in_the_assumed_one(tmp_path):
    path = write(tmp_path, "shp", [polygon()])
    path.with_suffix(".prj").unlink()
    assert rings(path, BRITISH, BRITISH) == [RING]


@pytest.mark.parametrize("suffix", ["shp", "zip"])
def test_the_datum_shift_in_a_prj_is_used(tmp_path, suffix):
    prj = rasterio.CRS.from_epsg(27700).to_wkt()
    prj = prj.replace('"7001"]]', '"7001"]],TOWGS84[375,-111,431,0,0,0,0]')
    ring = [[4e5, 3e5], [4e5, 4e5], [5e5, 3e5], [4e5, 3e5]]
    (read,) = rings(write(tmp_path, suffix, [polygon(ring)], prj=prj))
    assert tuple(read[0]) == Transformer.from_crs(prj, WGS84, always_xy=True).transform(*ring[0])


@pytest.mark.filterwarnings("ignore:Registering non-standard")
@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (None, "no polygon"),
        (struct.pack("<BI2d", 1, 1, 10, 47), "a Point"),
        (struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, 10, 47, 11, 47, 10, 47), "a curve"),
    ],
    ids=["null", "point", "circle"],
)
def test_other_shapes_are_refused(tmp_path, shape, cause):
    with pytest.raises(TilepipeError, match=f"cut.gpkg: it holds {cause}"):
        rings(write(tmp_path, "gpkg", [shape]))


def test_a_plain_table_and_a_missing_file_are_refused(tmp_path):
    raw.write(tmp_path / "table.gpkg", None, [np.array([1])], ["a"])
    with pytest.raises(TilepipeError, match="it holds no polygon"):
        rings(tmp_path / "table.gpkg")
    with pytest.raises(TilepipeError, match="it does not open"):
        rings(tmp_path / "missing.shp")


@pytest.mark.slow
def test_only_planning_a_cutline_imports_pyogrio(tmp_path):
    def imports(code):
        code = f"import sys, pickle; from tests.support.jobs import *; {code}"
        words = [sys.executable, "-c", f"{code}; print('pyogrio' in sys.modules)"]
        return json.loads(subprocess.check_output(words, text=True).split()[-1].lower())

    source, saved = write_raster(tmp_path / "a.tif", hills(130, 160)), str(tmp_path / "spec")
    cut = job(source, cutline=write(tmp_path, "geojson", [polygon()]))
    assert not imports(f"plan({job(source)})")
    assert imports(f"open({saved!r}, 'wb').write(pickle.dumps(plan({cut}).warp_spec))")
    load = f"spec = pickle.load(open({saved!r}, 'rb'))"
    assert not imports(f"{load}; spec.cutline.outside(spec.output.grid.window)")


def test_a_layers_name_need_not_be_utf_8(tmp_path):
    ring = [[8, 47], [9, 47], [9, 48], [8, 47]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    layer = {"type": "FeatureCollection", "name": "Zürich", "features": [feature]}
    (path := tmp_path / "a.json").write_text(json.dumps(layer, ensure_ascii=False), "latin-1")
    [polygon] = read_cutline(str(path), CRS(4326).to_wkt(), "")
    assert polygon.rings[0].tolist() == ring
