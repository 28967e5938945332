"""`tilepipe warp` beside the real gdalwarp, on the same words."""

import json
import re
import shlex

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from pyogrio import raw
from pyproj import CRS

from tests.support import oracle
from tests.support.gdalwarp import gdalwarp
from tests.support.jobs import command, job, run, warp, write_config
from tests.support.netcdf import write_netcdf
from tests.support.rasters import assert_same_bits, hills, north_up, read_tiff, write_raster
from tilepipe.cli import _parser
from tilepipe.cli.demo import write_tile
from tilepipe.cli.gdalwarp import parse, to_config
from tilepipe.core.grid import Grid
from tilepipe.errors import Refused
from tilepipe.sources import discover

OLD_GDAL = not rasterio.env.GDALVersion.runtime().at_least("3.12")
RING = [[10.02, 46.91], [10.11, 46.93], [10.09, 46.99], [10.04, 46.97], [10.02, 46.91]]
HOLE = [[10.06, 46.94], [10.08, 46.94], [10.07, 46.96], [10.06, 46.94]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heights = hills(130, 160)
    write_raster(tmp_path / "bare.tif", heights)
    write_raster(tmp_path / "nowhere.tif", heights, crs=None)
    heights[40:60, 50:90] = -9999
    write_raster(tmp_path / "a.tif", heights, nodata=-9999)
    write_raster(tmp_path / "short.tif", heights.astype("int16"), nodata=-9999)
    write_raster(
        tmp_path / "b.tif", hills(130, 160, 1), north_up(10.05, 47, 1 / 1200), nodata=-9999
    )
    polygon = {"type": "Polygon", "coordinates": [RING, HOLE]}
    (tmp_path / "cut.json").write_text(json.dumps(polygon))
    shapes = [shapely.Polygon(RING).wkb, shapely.Polygon(HOLE).wkb]
    for layer, names in (("first", ["b", "a"]), ("second one", ["a", "b"])):
        features = np.array(shapes, object), [np.array(names, object)], ["NAME"]
        raw.write(
            tmp_path / "cut.gpkg", *features, layer=layer, crs="EPSG:4326", geometry_type="Polygon"
        )
    axes = {
        "lat": (47 - np.arange(130) / 1200, "north"),
        "lon": (10 + np.arange(160) / 1200, "east"),
    }
    variables = {key: (key, at, {"units": f"degrees_{to}"}) for key, (at, to) in axes.items()}
    grids = {"bed": heights - 9, "surface": heights}
    fill = {"_FillValue": np.float32(-9999)}
    write_netcdf(
        tmp_path / "two.nc", variables | {k: ("lat lon", it, fill) for k, it in grids.items()}
    )
    (tmp_path / "utm.prj").write_text(CRS(32632).to_wkt("WKT1_ESRI"))
    return tmp_path


def tilepipe_warp(line):
    options = _parser().parse_args(["warp", *shlex.split(line)])
    options.command(options)


def grid_of(path):
    with rasterio.open(path) as dataset:
        return Grid(dataset.crs.to_wkt(), dataset.transform, dataset.width, dataset.height)


def near_an_edge(voids):
    padded = np.pad(voids, 2, mode="edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (5, 5))
    return around.any(axis=(2, 3)) != around.all(axis=(2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "sources"),
    [
        ("", "a.tif"),
        ("-t_srs EPSG:3857", "a.tif"),
        ("-t_srs EPSG:3857", "short.tif"),
        ("-t_srs EPSG:32632 -dstnodata None", "bare.tif"),
        ("-t_srs EPSG:32632 -srcnodata None", "short.tif"),
        ("-t_srs EPSG:32632 -tr 70 90", "a.tif"),
        ("-t_srs EPSG:32632 -tr 70 -70 -tap", "a.tif"),
        ("-t_srs EPSG:3035 -ts 200 150", "a.tif"),
        ("-t_srs EPSG:3035 -ts 200 0", "a.tif"),
        ("-t_srs EPSG:3035 -ts 0 91", "a.tif"),
        ("-te 10.01 46.9 10.1 46.98", "a.tif"),
        ("-te 10.01 46.9 10.1 46.98 -ts 77 61", "a.tif"),
        ("-t_srs EPSG:3857 -te 1114000 5930000 1125000 5940000 -tr 97 97", "a.tif"),
        ("-t_srs EPSG:3857 -te 10.01 46.9 10.1 46.98 -te_srs EPSG:4326 -tr 97 97", "a.tif"),
        pytest.param(
            "-t_srs EPSG:3035 -te 10.01 46.9 10.1 46.98 -te_srs EPSG:4326 -tr 50 50",
            "a.tif",
            marks=pytest.mark.skipif(OLD_GDAL, reason="this GDAL converts two corners of -te only"),
        ),
        ("-s_srs EPSG:4258 -t_srs EPSG:3035", "nowhere.tif"),
        ("-t_srs EPSG:3857 -ot Int16", "a.tif"),
        ("-t_srs EPSG:3857 -ot UInt16 -dstnodata 0", "a.tif"),
        ("-t_srs EPSG:3857 -ot Float32 -dstnodata -1", "short.tif"),
        ("-t_srs EPSG:3035 -srcnodata 1000 -dstnodata -5", "short.tif"),
        ("-t_srs EPSG:3857 -tr 40 40 -r bilinear", "a.tif"),
        ("-t_srs EPSG:3857 -tr 40 40 -r cubicspline -of COG", "a.tif"),
        ("-t_srs EPSG:3857 -tr 40 40 -r cubic -co COMPRESS=DEFLATE -dstnodata None", "bare.tif"),
        ("-tr 0.0025 0.0025 -r average", "a.tif"),
        ("-t_srs EPSG:3857 -tr 300 300 -r max -multi -wm 500 -wo NUM_THREADS=2 -q", "a.tif"),
        ("", "a.tif b.tif"),
        ("-r near", "b.tif a.tif"),
        ("-cutline cut.json", "a.tif"),
        ("-of GTiff -cutline cut.gpkg -cl 'second one' -cwhere \"NAME = 'a'\" -nomd", "a.tif"),
        ("-t_srs utm.prj -wt Float32 -co COMPRESS=LERC", "a.tif"),
        ("-s_srs EPSG:4326 -t_srs EPSG:3857", 'NETCDF:"two.nc":surface'),
        ("-cutline cut.json -crop_to_cutline", "a.tif"),
        ("-t_srs EPSG:3857 -tr 80 80 -cutline cut.json -crop_to_cutline", "a.tif"),
    ],
)
def test_the_same_flags_give_gdalwarps_file(folder, flags, sources):
    gdalwarp(sources.split(), "theirs.tif", ["-et", "0", *shlex.split(flags)])
    tilepipe_warp(f"{flags} {shlex.join(sources.split())} ours.tif")
    with rasterio.open("ours.tif") as ours, rasterio.open("theirs.tif") as theirs:
        assert (ours.shape, ours.dtypes) == (theirs.shape, theirs.dtypes)
        np.testing.assert_allclose(ours.bounds, theirs.bounds, rtol=0, atol=1e-3 * ours.res[0])
        assert CRS(ours.crs).equals(theirs.crs, ignore_axis_order=True)
        assert ours.profile.get("compress") == theirs.profile.get("compress")
        assert theirs.nodata in (ours.nodata, None)
        heights, truth = (each.read(1).astype(float) for each in (ours, theirs))
        voids = truth == theirs.nodata

    words = shlex.split(flags)
    method = words[words.index("-r") + 1] if "-r" in words else "near"
    method = "nearest" if method == "near" else method
    relief, where = 0, np.ones(truth.shape, bool)
    if method != "nearest":
        expected = oracle.expected(sources, grid_of("ours.tif"), method)
        relief, where = expected.relief, expected.clear
    if "-cutline" in words and "-t_srs" in words:  # GDAL cuts the source's pixels, we the target's
        where = ~near_an_edge(voids)
    oracle.assert_within_tolerance(heights, truth, relief, method, where)


@pytest.mark.slow
def test_the_line_that_the_project_grew_from(folder):
    write_tile(folder / "n43w125.zip", north=43, west=-125, per_degree=300)
    source = "/vsizip/n43w125.zip/n43w125/floatn43w125_13.flt"
    flags = shlex.split(
        "-t_srs EPSG:3857 -tr 200 200 -tap -r lanczos -co TILED=YES -co compress=lzw"
    )
    assert command("warp", *flags, source, "out.tif").returncode == 0
    gdalwarp([source], "theirs.tif", flags)
    grid = grid_of("out.tif")
    assert (grid.transform, grid.window) == (
        grid_of("theirs.tif").transform,
        grid_of("theirs.tif").window,
    )
    with rasterio.open("out.tif") as ours:
        assert (ours.profile["compress"], ours.nodata) == ("lzw", -9999)
    truth = oracle.expected(source, grid, "lanczos")
    gdal = oracle.gdal_heights(source, grid, "lanczos", truth.widths)
    oracle.assert_within_tolerance(read_tiff("out.tif"), gdal, truth.relief, "lanczos", truth.clear)

    printed = command("warp", "--print-config", *flags, source, "again.tif")
    assert not (folder / "again.tif").exists()
    (folder / "job.yaml").write_text(printed.stdout)
    assert command("run", "job.yaml").returncode == 0
    assert (folder / "again.tif").read_bytes() == (folder / "out.tif").read_bytes()


@pytest.mark.slow
def test_vsis3_paths(folder, bucket, monkeypatch):
    bucket.put("a.tif", folder / "a.tif")
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.options["endpoint_url"])
    done = command("warp", "-q", f"/vsis3/{bucket.name}/a.tif", f"/vsis3/{bucket.name}/out.tif")
    assert (done.returncode, done.stdout) == (0, "")
    assert_same_bits(read_tiff(bucket.download(folder / "s3") / "out.tif"), read_tiff("a.tif"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-dstalpha a.tif o.tif", "^-dstalpha: .* does not support"),
        ("-r mode a.tif o.tif", "^-r mode: "),
        ("-ot Byte a.tif o.tif", "^-ot byte: "),
        ("-of PNG a.tif o.png", "^-of png: "),
        ("-co NBITS=16 a.tif o.tif", "^-co NBITS: "),
        ("-co COMPRESS=JPEG a.tif o.tif", "^-co COMPRESS jpeg: "),
        ("-wo CUTLINE_ALL_TOUCHED=TRUE a.tif o.tif", "^-wo CUTLINE_ALL_TOUCHED: "),
        ("-tr 10 a.tif b.tif o.tif", "^-tr: .* not a.tif"),
        ("-tr 10 10 -ts 5 5 a.tif o.tif", "target.size: .*`resolution`"),
        ("-wt CFloat32 a.tif o.tif", "^-wt cfloat32: "),
        ("-t_srs gone.prj a.tif o.tif", "^-t_srs gone.prj: cannot read it"),
        ("-s_srs a.tif a.tif o.tif", "^-s_srs a.tif: this is not UTF-8 text"),
        ("--optfile gone.txt a.tif o.tif", "^--optfile gone.txt: cannot read it"),
        ("-co MAX_Z_ERROR=1 -co MAX_Z_ERROR_OVERVIEW=0 a.tif o.tif", "^-co MAX_Z_ERROR_OVERVIEW"),
        ("NETCDF:two.nc:ice o.tif", "its variables are bed, surface"),
        ("-tap a.tif o.tif", "^-tap: "),
        ("-crop_to_cutline a.tif o.tif", "target.crop: .*`cutline`"),
        ("-cutline a.tif a.tif o.tif", "target.cutline: .*does not open"),
        ("/vsiaz/c/a.tif o.tif", "^/vsiaz/c/a.tif: "),
        ("a.tif b.tif", "b.tif: it exists"),
        ("a.tif", "a source and a destination"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(folder, line, message):
    with pytest.raises(Refused, match=message):
        tilepipe_warp(line)


@pytest.mark.parametrize(
    "line", ["-srcnodata None sea.tif", "-dstnodata None sea.tif", "-ot Int16 nan.tif"]
)
def test_no_nodata_does_not_displace_sea_level(folder, line):
    heights = np.arange(-8, 8).reshape(4, 4)
    write_raster(folder / "sea.tif", heights.astype("int16"), nodata=-9999)
    write_raster(folder / "nan.tif", heights.astype("float32"), nodata=np.nan)
    tilepipe_warp(f"{line} out.tif")
    assert_same_bits(read_tiff("out.tif"), heights)


@pytest.mark.parametrize(
    ("flags", "void", "nodata", "told"),
    [
        ("", np.nan, None, "has no nodata"),
        ("-ot Int16", np.nan, None, "has no nodata"),
        ("-ot UInt16", -9999, -9999, "cannot hold .* -9999, so voids are 65535"),
    ],
)
def test_voids_stay_void_and_the_sea_stays_at_0(folder, capsys, flags, void, nodata, told):
    write_raster(folder / "coast.tif", np.array([[5, void, 0]], "float32"), nodata=nodata)
    tilepipe_warp(f"{flags} coast.tif out.tif")
    assert_same_bits(read_tiff("out.tif"), np.array([[5, np.nan, 0]]))
    assert re.search(told, capsys.readouterr().err)


def test_the_first_source_is_searched_once_and_its_warnings_kept(folder, capsys, monkeypatch):
    write_raster(folder / "in/a.tif", hills(9, 9), nodata=-9999)
    (folder / "in/b.tif.part").touch()
    searched, download = [], discover._Scanner.scan
    monkeypatch.setattr(
        discover._Scanner, "scan", lambda *given: searched.append(given[1]) or download(*given)
    )
    for _ in range(2):  # the second time, the output lies in the source
        tilepipe_warp("in in/0.tif")
        assert capsys.readouterr().err.count("an unfinished download") == 1
    assert searched == ["a.tif", "b.tif.part"] * 2


def boxes(path, *spans):
    rings = [[[[w, 9], [e, 9], [e, 9.5], [w, 9.5], [w, 9]]] for w, e in spans]
    path.write_text(json.dumps({"type": "MultiPolygon", "coordinates": rings}))
    return path


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize(("crs", "step"), [(4326, 1 / 80), (3857, 111319.49079327357 / 80)])
@pytest.mark.parametrize("spans", [[(179.5, 180.5)], [(179.5, 180), (-180, -179.5)]])
def test_a_cutline_crosses_the_antimeridian(tmp_path, spans, crs, step, crop):
    def cut(west, spans):
        source = write_raster(tmp_path / f"{west}.tif", hills(130, 160), north_up(west, 10, 1 / 80))
        cutline = boxes(tmp_path / "cut.json", *spans)
        return warp(job(source, crs=crs, resolution=step, cutline=cutline, crop=crop))[0]

    elsewhere = cut(9, [(9.5, 10.5)])
    assert np.isfinite(elsewhere).sum() >= 80 * 40
    np.testing.assert_allclose(cut(179, spans), elsewhere, atol=0.01)


def test_like_copies_a_grid(folder):
    transform = north_up(577_003.25, 5_205_001.5, 61.7, 47.3)
    write_raster(folder / "photo.tif", np.zeros((140, 111), "uint8"), transform, "EPSG:32632")
    run(folder, job("a.tif", crs=None, like="photo.tif"))
    ours, model = grid_of("out.tif"), grid_of("photo.tif")
    assert ours == model


@pytest.mark.slow
def test_a_cutline_is_the_same_in_any_chunks_and_skips_those_outside(folder):
    target = {"resolution": 9, "cutline": folder / "cut.json"}
    whole, _ = warp(job(folder / "bare.tif", **target))
    report = run(folder, job("bare.tif", run={"chunk_size": 512}, **target))
    assert_same_bits(read_tiff("out.tif"), whole)
    config = write_config(folder, job("bare.tif", run={"chunk_size": 512}, **target))
    assert command("verify", config).returncode == 0
    rows, cols = whole.shape
    assert 1 < report["chunks"]["total"] < -(-rows // 512) * -(-cols // 512)


def test_a_model_grid_that_is_off_the_web_map_is_blamed_by_its_key(folder):
    write_raster(folder / "m.tif", hills(9, 9), north_up(1113200, 5942000, 70), "EPSG:3857")
    with pytest.raises(Refused, match=r"target\.like: .* 70 m.*`crs: EPSG:3857` and `zoom: 11`"):
        run(folder, job("a.tif", "a.pmtiles", crs=None, like="m.tif"))


def test_an_optfile_and_lerc_as_scripts_write_them(folder):
    (folder / "a.tif").rename(folder / "Ann's #1.tif")
    lines = ["# LINZ's options", "-co COMPRESS=LERC -co MAX_Z_ERROR=0.25", "", '"Ann\'s #1.tif"']
    (folder / "options.txt").write_text("\r\n".join(lines), "utf-8-sig")
    tilepipe_warp("-of COG --optfile options.txt -co MAX_Z_ERROR_OVERVIEW=1 ours.tif")
    ours, truth = read_tiff("ours.tif"), read_tiff("Ann's #1.tif")
    np.testing.assert_array_equal(np.isnan(ours), np.isnan(truth))
    assert 0.2 < np.nanmax(np.abs(ours - truth)) <= 0.25
    (folder / "options.txt").write_text("--optfile options.txt")
    with pytest.raises(Refused, match="named twice"):
        tilepipe_warp("--optfile options.txt b.tif o.tif")


@pytest.mark.parametrize(
    ("given", "path", "member"),
    [
        ("NETCDF:a.nc:z", "a.nc", "*:z"),
        ('NETCDF:"a:b.nc":z', "a:b.nc", "*:z"),
        ('netcdf:"a.nc"', "a.nc", None),
        ("NETCDF:/vsizip/a.zip/in/b.nc:z", "a.zip", "in/b.nc:z"),
        ("NETCDF:/vsicurl/https://127.0.0.1:8000/a.nc", "https://127.0.0.1:8000/a.nc", None),
        ("NETCDF:/vsicurl/http://127.0.0.1:8000/a.nc:z", "http://127.0.0.1:8000/a.nc", "*:z"),
    ],
)
def test_a_subdataset_becomes_a_path_and_a_member(given, path, member):
    [source] = to_config(parse([given, "o.tif"]))["sources"]
    assert (source["path"], source.get("member")) == (path, member)


def test_a_geopackages_table_is_chosen_by_name(folder):
    for table, source in (("one", "a.tif"), ("two", "b.tif")):
        options = {"RASTER_TABLE": table, "APPEND_SUBDATASET": "YES"}
        rasterio.shutil.copy(source, "both.gpkg", driver="GPKG", **options)
    tilepipe_warp("-of COG -co STATISTICS=YES GPKG:both.gpkg:two ours.tif")
    assert_same_bits(read_tiff("ours.tif"), read_tiff("b.tif"))
    with pytest.raises(Refused, match=r"(?i)its rasters are one, two"):
        tilepipe_warp("GPKG:both.gpkg:three o.tif")


def test_its_warnings_give_remedies_for_a_command_line(folder, capfd):
    for name, step in (("fine", 1 / 3600), ("coarse", 1 / 1200)):
        write_raster(folder / f"{name}.tif", hills(9, 9), north_up(-122, 46, step), "EPSG:4267")
    tilepipe_warp("-t_srs EPSG:26910 fine.tif coarse.tif out.tif")
    warnings = capfd.readouterr().err
    assert "in a folder that PROJ_DATA names" in warnings
    assert "Later sources win, so name it last" in warnings
    assert "target." not in warnings
    with pytest.raises(Refused, match=r"sources or their keys differ \(.*\)\. Pass --overwrite"):
        tilepipe_warp("-t_srs EPSG:26910 coarse.tif out.tif")


@pytest.mark.parametrize("words", ["a.tif x.asc", "-of AAIGrid a.tif x", "-co TFW=YES a.tif x.tif"])
def test_what_it_cannot_write_is_left_to_gdal_translate(words):
    with pytest.raises(Refused, match="gdal_translate"):
        to_config(parse(words.split()))
