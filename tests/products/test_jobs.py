"""Products have no seams, and are written, resumed, updated, verified and drawn like heights."""

import itertools
import json
import zlib
from contextlib import closing, nullcontext

import numpy as np
import pytest
import rasterio
import xarray
from PIL import Image

import tilepipe
from tests.products.support import ASPECT, SHADE, SLOPE, degrees_apart, derive
from tests.support import bad_driver
from tests.support.jobs import job, plan, run
from tests.support.rasters import assert_same_bits, hills, north_up, read_tiff, write_raster
from tests.support.surfaces import heard
from tilepipe.cli.commands.preview import preview
from tilepipe.config import parse_config
from tilepipe.core.methods import Method
from tilepipe.core.output_spec import OutputSpec
from tilepipe.core.products import PRODUCTS
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.devices.faults import DeviceFailed
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution import parts, tasks
from tilepipe.execution.progress import Progress
from tilepipe.formats.cog.codec import encode_tile
from tilepipe.kernels.cpu.backend import CpuBackend
from tilepipe.kernels.opencl.backend import OpenClBackend
from tilepipe.kernels.pixels import HALVINGS, halve, halve_directions
from tilepipe.verify.job import verify_job

UTM, ALL, SMALL = "EPSG:32632", [SHADE, SLOPE, ASPECT], {"chunk_size": 512}
WEST, NORTH = 500_000, 5_200_000


def write_tile(path, left, shape=(12, 128), step=40, seed=0):
    """By default, a tile lies under one small chunk of a target of 10 m."""
    return write_raster(path, hills(*shape, seed), north_up(WEST + left, NORTH, step), UTM)


def strip(folder, outputs=ALL, settings=SMALL, **target):
    if not (folder / "in").exists():
        for number in range(3):
            write_tile(folder / f"in/{number}.tif", 5120 * number, seed=number)
    return job(folder / "in", outputs, settings, **{"crs": UTM, "resolution": 10} | target)


def faults(folder, config):
    result = verify_job(parse_config(config, folder), everything=True, progress=Progress())
    return [fault for output in result.outputs for fault in output.faults]


def assert_holds(folder, config, backend=None):
    """The job's COGs hold what one large chunk gives."""
    *expected, _ = derive(config | {"run": {"chunk_size": 2048}}, backend)
    for output, pixels in zip(config["outputs"], expected, strict=True):
        assert_same_bits(read_tiff(folder / output["path"]), pixels)


@pytest.mark.parametrize("target", [{"crs": 3035, "resampling": "cubic"}, {"crs": UTM, "fill": 0}])
def test_the_chunk_size_changes_no_bit(tmp_path, backend, target):
    upper = hills(90, 90, 1) + 8
    upper[40:44, 20:70] = upper[60:62, 47:51] = np.nan
    write_raster(tmp_path / "upper.tif", upper, north_up(WEST + 3500, NORTH - 3500, 33), UTM)
    lower = write_tile(tmp_path / "lower.tif", 0, (128, 128))
    sources = [{"path": tmp_path / "upper.tif", "feather": 100, "fill_holes": 200}, lower]
    small, large = (
        derive(
            job(sources, ["dem.tif", *ALL], {"chunk_size": size}, resolution=10, **target), backend
        )
        for size in (512, 1024)
    )
    for one, other in zip(small[:-1], large[:-1], strict=True):
        assert_same_bits(one, other)
    assert_same_bits(small[0], derive(job(sources, resolution=10, **target), backend)[0])


def test_a_hairline_gap_is_closed_alike_on_both_sides_of_a_chunks_edge(tmp_path):
    """The second chunk closes seams, for a layer that lies far from the first."""
    main = hills(6, 1024)
    main[:, 512] = np.nan
    write_raster(tmp_path / "main.tif", main, north_up(WEST + 0.001 - 0.5, NORTH, 1), UTM)
    write_tile(tmp_path / "far.tif", 900, (2, 20), 1.3)
    sources, bounds = (
        [tmp_path / "main.tif", tmp_path / "far.tif"],
        [WEST, NORTH - 6, WEST + 1023, NORTH],
    )
    small, large = (
        derive(job(sources, [SLOPE], {"chunk_size": size}, crs=UTM, resolution=1, bounds=bounds))[0]
        for size in (512, 1024)
    )
    assert_same_bits(small, large)


def test_fill_meets_a_source_that_ends_on_a_chunks_edge(tmp_path):
    bounds = [WEST, NORTH - 480, WEST + 6000, NORTH]
    config = job(
        write_tile(tmp_path / "in.tif", 0),
        [SLOPE],
        SMALL,
        crs=UTM,
        resolution=10,
        bounds=bounds,
        fill=0,
    )
    slope, _ = derive(config)
    assert slope[:, 511:513].min() > 80
    assert slope[:, 513:].max() == 0


@pytest.mark.parametrize("feather", [None, 100])
def test_a_target_is_a_piece_of_a_larger_one_up_to_its_edges(tmp_path, feather):
    """The piece is the middle tile, and the one to its east is a layer of its own."""
    config = strip(tmp_path, [SLOPE])
    write_tile(tmp_path / "in/2.tif", 10_240, (15, 60), 32)
    config["sources"] = [{"path": str(tmp_path / "in"), "feather": feather}]
    whole, _ = derive(config)
    config["target"]["bounds"] = [WEST + 5120, NORTH - 330, WEST + 10_240, NORTH - 150]
    np.testing.assert_allclose(derive(config)[0], whole[15:33, 512:1024], atol=0.01)


def test_a_cutline_leaves_the_pixels_along_it_as_they_were(tmp_path):
    corners = [(100, 50), (7000, 90), (6000, 400), (100, 50)]
    ring = [[WEST + x, NORTH - y] for x, y in corners]
    crs = {"type": "name", "properties": {"name": UTM}}
    (path := tmp_path / "cut.geojson").write_text(
        json.dumps({"type": "Polygon", "crs": crs, "coordinates": [ring]})
    )
    heights, cut, _ = derive(strip(tmp_path, ["dem.tif", SLOPE], cutline=path))
    assert 0.5 < np.isnan(heights).mean() < 0.9
    assert_same_bits(cut, np.where(np.isnan(heights), np.nan, derive(strip(tmp_path, [SLOPE]))[0]))


@pytest.mark.parametrize(("crs", "half"), [(4326, 180), (3857, 20037508.342789244)])
def test_the_antimeridian_is_no_seam(tmp_path, crs, half):
    path = write_raster(tmp_path / "in.tif", 50 * hills(20, 720), north_up(-180, 5, 0.5))
    target = {"crs": crs, "resolution": half / 300}
    ends, middle = (
        derive(job(path, [SLOPE], SMALL, bounds=[west, 0, west + 2 * half, half / 50], **target))[0]
        for west in (-half, 0)
    )
    np.testing.assert_allclose(np.roll(ends, 300, axis=1), middle, atol=0.002)


def test_a_chunk_that_is_warped_in_parts_has_no_seams(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "WINDOW_PIXELS", 1 << 12)
    path = write_tile(tmp_path / "in.tif", 0, (100, 160), 10)
    bounds = [WEST + 100, NORTH - 900, WEST + 1500, NORTH - 100]
    config = job(path, [{"path": "dem.tif"}, *ALL], SMALL, crs=UTM, resolution=25, bounds=bounds)
    joins, join = [], tasks.join_task
    monkeypatch.setattr(tasks, "join_task", lambda *given: joins.append(1) or join(*given))
    run(tmp_path, config)
    assert joins
    assert_holds(tmp_path, config)


def test_every_format_holds_them_with_no_heights_beside(tmp_path):
    outputs = [
        *ALL,
        *(it | {"path": f"{it['product']}.zarr"} for it in ALL),
        SHADE | {"path": "sheets.tif", "sheet_size": 512},
        SLOPE | {"path": "small.tif", "dtype": "int16", "scale": 0.01},
        ASPECT | {"path": "bytes.tif", "dtype": "uint8", "scale": 1.5, "compression": "lerc"},
    ]
    config = strip(tmp_path, outputs)
    config["sources"] = {"path": config["sources"], "vertical_crs": "EPSG:5773"}
    run(tmp_path, config)
    assert faults(tmp_path, config) == []
    assert_holds(tmp_path, config | {"outputs": ALL})
    kinds = [("uint8", 0, None), ("float32", np.nan, "degree"), ("float32", np.nan, "degree")]
    for output, kind in zip(ALL, kinds, strict=True):
        name = output["product"]
        with rasterio.open(tmp_path / output["path"]) as it:
            np.testing.assert_equal((it.dtypes[0], it.nodata, it.units[0]), kind)
            assert (it.descriptions, it.crs.to_epsg()) == ((name,), 32632)
        for level in range(3):
            group = xarray.open_zarr(
                tmp_path / f"{name}.zarr", group=str(level), consolidated=False
            )
            assert_same_bits(group[name].values, read_tiff(tmp_path / output["path"], level))
        opened = tilepipe.open(config, product=name)
        assert (opened.name, opened.encoding["dtype"]) == (name, kind[0])
        assert_same_bits(opened.values, read_tiff(tmp_path / output["path"]))
    assert_same_bits(
        read_tiff(tmp_path / "sheets.tif/mosaic.vrt"), read_tiff(tmp_path / SHADE["path"])
    )
    small, slope = (read_tiff(tmp_path / name) for name in ("small.tif", "slope.tif"))
    assert np.abs(small / 100 - slope).max() < 0.0051

    for name in ("hillshade.tif", "hillshade.zarr", "sheets.tif", "aspect.zarr", "slope.tif"):
        preview(str(tmp_path / name), tmp_path / "drawn.png", 1000)
        drawn = np.asarray(Image.open(tmp_path / "drawn.png"))[62:85, 30:-30].astype(int)
        assert (np.ptp(drawn, axis=-1).max() == 0) == name.startswith(("hillshade", "sheets"))


def test_an_earlier_jobs_products_do_not_pass_for_heights(tmp_path):
    outputs = [{"path": f"out/{name}.tif", "product": name} for name in PRODUCTS]
    outputs += [SLOPE | {"path": "out/a.vrt", "format": "cog", "sheet_size": 512}]
    outputs += [SHADE | {"path": "shade.zarr"}]
    run(tmp_path, job(write_tile(tmp_path / "in.tif", 0), outputs, crs=UTM))
    planned, warnings = heard(plan, job(tmp_path / "out", crs=UTM))
    assert ([it.files[0].name for it in planned.rasters], warnings) == (["elevation.tif"], [])
    assert (str(tmp_path / "out/aspect.tif"), "it holds `product: aspect`") in planned.skipped
    for name in "out/hillshade.tif", "out/source.tif", "out/a.vrt", "shade.zarr":
        [warning] = heard(plan, job([tmp_path / name, tmp_path / "in.tif"], crs=UTM))[1]
        assert name in warning and "but is read as heights" in warning


@pytest.mark.parametrize(("scale", "other"), [(1, ""), (0.01, "another `scale` or `offset`, or ")])
def test_a_clamped_slope_is_warned_of_without_blaming_the_sources(tmp_path, scale, other):
    slope = {"path": "slope.tif", "product": "slope", "slope_units": "percent", "dtype": "uint8"}
    source = write_raster(tmp_path / "in.tif", hills(40, 40), north_up(500_000, 5_200_000, 1), UTM)
    [warning] = run(tmp_path, job(source, [slope | {"scale": scale}], crs=UTM))["warnings"]
    assert warning.endswith(f"are clamped. Choose {other}a wider type, such as float32.")


def test_open_takes_an_outputs_keys(tmp_path):
    keys = {"product": "hillshade", "azimuth": "multi", "z_factor": 3}
    config = strip(tmp_path, [{"path": "shade.tif", **keys}])
    without = {key: config[key] for key in ("sources", "target", "run")}
    lazy = tilepipe.open(without, **keys)
    assert_same_bits(lazy.values, derive(config)[0])
    assert lazy.data.name != tilepipe.open(without, product="hillshade").data.name
    with pytest.raises(TilepipeError, match="product"):
        tilepipe.open(without, product="relief")


def test_overviews_of_aspect_are_mean_directions():
    directions = np.float32([[359, 1, 90, 270, 350, np.nan], [358, 2, 90, 270, 30, np.nan]])
    [[north, ridge, partly]] = halve_directions(directions)
    assert 0 <= north < 360
    assert degrees_apart(np.array([north, partly]), [0, 10]).max() < 1e-3
    assert np.isnan(ridge)


def test_a_stopped_job_resumes_to_the_same_bits(tmp_path, monkeypatch):
    config, warp = strip(tmp_path, settings=SMALL | {"threads": 1}), tasks.warp_chunk

    calls = itertools.count(1)

    def fail_on_the_last(*given):
        if next(calls) == 3:
            raise TilepipeError("stopped")
        return warp(*given)

    with monkeypatch.context() as patch, pytest.raises(TilepipeError, match="stopped"):
        patch.setattr(tasks, "warp_chunk", fail_on_the_last)
        run(tmp_path, config)
    assert run(tmp_path, config)["chunks"]["computed"] < 3
    assert_holds(tmp_path, config)


def test_an_update_redoes_the_pixels_beside_a_new_layer(tmp_path):
    """Its footprint is in the next chunk, so only the halo sees it."""
    config = strip(tmp_path, bounds=[WEST, NORTH - 480, WEST + 20_480, NORTH])
    run(tmp_path, config)
    write_tile(tmp_path / "in/new.tif", 15_360, (16, 40), 30, seed=5)
    assert run(tmp_path, config, update=True)["chunks"]["computed"] == 2
    assert_holds(tmp_path, config)
    run(tmp_path / "fresh", config)
    for output in ALL:
        assert_same_bits(
            *(read_tiff(it / output["path"], 2) for it in (tmp_path, tmp_path / "fresh"))
        )


def test_adding_a_product_leaves_the_heights_finished_and_its_keys_count(tmp_path):
    run(tmp_path, strip(tmp_path, ["dem.tif"]))
    before = (tmp_path / "dem.tif").stat().st_mtime_ns
    run(tmp_path, strip(tmp_path, ["dem.tif", SHADE]))
    run(tmp_path, strip(tmp_path, ["dem.tif", SHADE | {"azimuth": -45}]))
    assert (tmp_path / "dem.tif").stat().st_mtime_ns == before
    with pytest.raises(Refused, match=r"hillshade\.tif"):
        run(tmp_path, strip(tmp_path, ["dem.tif", SHADE | {"altitude": 40}]))


def test_verify_finds_wrong_products_under_right_checksums(tmp_path, monkeypatch):
    terrain = CpuBackend.terrain

    def wrong(backend, launch):
        terrain(backend, launch._replace(formula=launch.formula._replace(gain=1.05)))

    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, "terrain", wrong)
        patch.setitem(HALVINGS, "direction", halve)
        run(tmp_path, config := strip(tmp_path, settings={}))
    shade, slope, aspect = faults(tmp_path, config)
    assert "differ from the hillshade" in shade
    assert "differ from the slope" in slope
    assert "overview 1" in aspect


@pytest.mark.slow
def test_two_workers_on_opencl_make_the_same_bits_and_pass_verify(tmp_path, opencl):
    config = strip(
        tmp_path, ALL, SMALL | {"device": "opencl", "workers": 2}, crs=3035, resolution=14
    )
    run(tmp_path, config)
    assert faults(tmp_path, config) == []
    assert_holds(tmp_path, config, OpenClBackend(opencl.handle, nullcontext))


@pytest.mark.parametrize("kind", ["noise", "speckle", "rare bytes", "level"])
def test_any_tile_of_bytes_inflates_to_itself(kind):
    noise = np.random.default_rng(0).integers(1, 256, (512, 512))
    rare = np.where(np.indices(noise.shape)[0] == 100, noise, noise % 7)  # in no sampled row
    tile = {"noise": noise, "speckle": noise // 250, "rare bytes": rare, "level": noise * 0 + 181}[
        kind
    ]
    spec = OutputSpec(None, "uint8", 0, product=PRODUCTS["hillshade"])
    data = zlib.decompress(encode_tile(spec, "deflate", tile.astype("float32"))[4:-4])
    assert_same_bits(np.frombuffer(data, "uint8").reshape(512, 512).cumsum(1, "uint8"), tile)


@pytest.mark.parametrize("check", ["self-test", "spot check"])
def test_a_device_with_wrong_slopes_is_caught(tmp_path, opencl, monkeypatch, check):
    terrain = OpenClBackend.terrain

    def wrong(backend, launch):
        terrain(backend, launch)
        launch.out[:] += 0.05 * (launch.out.size > 1000)

    if check == "self-test":
        bad_driver.miscompiles(monkeypatch.setattr, "2.0f * middle", "2.1f * middle")
    else:
        monkeypatch.setattr(OpenClBackend, "terrain", wrong)
    with closing(BackendPool()) as pool, pytest.raises(DeviceFailed, match=f"{check}.*are wrong"):
        derive(strip(tmp_path, [SLOPE]), pool.backend("opencl", Method.BILINEAR))


def test_a_chunk_too_large_for_the_device_is_derived_in_parts(tmp_path, opencl):
    config = strip(tmp_path, [SLOPE], {"chunk_size": 4096}, resolution=[5, 40])
    backend = OpenClBackend(opencl.handle, nullcontext)
    whole, _ = derive(config, backend)
    backend.context.largest_buffer = 4 * 2050 * 14
    assert_same_bits(derive(config, backend)[0], whole)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (SLOPE | {"azimuth": 90}, "azimuth: is for `product: hillshade`"),
        ({"path": "a.tif", "slope_units": "percent"}, "is for `product: slope`"),
        (SHADE | {"azimuth": "north"}, "from 0 to 360, or `multi`"),
        (SHADE | {"azimuth": "nan"}, "from 0 to 360, or `multi`"),
        (SHADE | {"altitude": 91}, "altitude"),
        (SHADE | {"z_factor": 0}, "z_factor"),
        (SHADE | {"path": "a.pmtiles"}, "PMTiles hold only heights"),
    ],
)
def test_keys_that_do_not_suit_the_product_are_refused(output, words):
    with pytest.raises(TilepipeError, match=words):
        parse_config(job("in.tif", [output]))
