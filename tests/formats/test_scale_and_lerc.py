"""An output stores heights in its own type and scale, or within LERC's error, as GDAL reads it."""

import numpy as np
import pytest
import rasterio
import rioxarray
from rio_cogeo.cogeo import cog_validate

from tests.support.jobs import faults, job, run, warp
from tests.support.rasters import hills, north_up, open_zarr, read_tiff, write_raster
from tilepipe.core.output_spec import OutputSpec
from tilepipe.errors import Refused
from tilepipe.formats.cog import lerc
from tilepipe.kernels.quantize import from_stored, quantize, snap, to_stored

DECIMETRES = {"dtype": "int16", "scale": 0.1, "offset": 1000}
LERC = {"compression": "lerc", "max_error": 0.01}


def write(folder, heights, name="a", west=500_000, crs="EPSG:32632"):
    write_raster(folder / f"in/{name}.tif", heights, north_up(west, 5_200_000, 10), crs)


def holed(seed=0):
    heights = hills(24, 1100, seed)
    heights[3:9, 500:530] = heights[::5, ::7] = np.nan
    return heights


def config_of(folder, *outputs, **target):
    return job(folder / "in", outputs, {"chunk_size": 512}, **{"crs": 32632} | target)


def levels(path):
    with rasterio.open(path) as dataset:
        return [read_tiff(path, level) for level in range(1 + len(dataset.overviews(1)))]


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:32632+5773"])
def test_one_pass_gives_a_master_and_copies_that_readers_unscale(tmp_path, crs):
    write(tmp_path, heights := holed(), crs=crs)
    copies = [{"path": "dm.tif"}, {"path": "dm.zarr"}, {"path": "sheets.tif", "sheet_size": 512}]
    config = config_of(tmp_path, "master.tif", *(copy | DECIMETRES for copy in copies))
    assert not run(tmp_path, config)["warnings"]
    np.testing.assert_array_equal(read_tiff(tmp_path / "master.tif"), heights)
    stored = np.floor((heights.astype(float) - 1000) / 0.1 + 0.5)
    np.testing.assert_array_equal(read_tiff(tmp_path / "dm.tif"), stored)
    files = "dm.tif", "sheets.tif/mosaic.vrt"
    found = [rioxarray.open_rasterio(tmp_path / it, mask_and_scale=True)[0] for it in files]
    found.append(open_zarr(tmp_path / "dm.zarr"))
    for source in (*files, "sheets.tif", "dm.zarr"):
        found.append(warp(job(tmp_path / source, crs=32632))[0])
    for unscaled in found:
        np.testing.assert_allclose(unscaled, stored * 0.1 + 1000, rtol=2e-7)  # float32's rounding
    assert not faults(tmp_path, config)


def test_an_output_may_be_finer_than_the_target(tmp_path):
    write(tmp_path, heights := holed() * 40)
    outputs = {"path": "a.tif", "dtype": "float32"}, {"path": "b.tif", "dtype": "uint16"}
    report = run(tmp_path, config_of(tmp_path, *outputs, dtype="int16", nodata=-9999))
    assert not report["warnings"]  # int16 would have clamped them
    np.testing.assert_array_equal(read_tiff(tmp_path / "a.tif"), heights)
    with rasterio.open(tmp_path / "a.tif") as floats, rasterio.open(tmp_path / "b.tif") as whole:
        assert (floats.nodata, whole.nodata) == (-9999, 65535)


def test_heights_beyond_a_scaled_type_are_counted_in_a_warning(tmp_path):
    write(tmp_path, heights := holed() + 2000)
    copy = {"path": "dm.tif", "dtype": "int16", "scale": 0.1}
    [warning] = run(tmp_path, config_of(tmp_path, "master.tif", copy))["warnings"]
    count = np.count_nonzero(heights >= 3276.75)
    assert f"dm.tif: int16 holds only -3276.8 to 3276.7, so {count:,} of" in warning
    assert np.nanmax(read_tiff(tmp_path / "dm.tif")) == 32767


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dtype": "uint16", "nodata": -1}, "uint16 cannot hold -1"),
        ({"dtype": "int16", "nodata": 0}, "stands for `target.fill`"),
        ({"scale": 0}, "scale: must be greater"),
        ({"max_error": 0.1}, "max_error: is for COGs with `compression: lerc`"),
        (LERC | {"max_error": -1}, "max_error: must be greater"),
        (LERC | {"path": "a.zarr"}, "zarr takes zstd or none"),
        ({"path": "a.pmtiles", "scale": 0.1}, "scale: is not for PMTiles"),
    ],
)
def test_storage_that_cannot_work_is_refused(tmp_path, keys, message):
    write(tmp_path, hills(9, 9))
    with pytest.raises(Refused, match=message):
        run(tmp_path, config_of(tmp_path, {"path": "a.tif"} | keys, fill=0))


def test_other_storage_is_another_output(tmp_path):
    write(tmp_path, hills(9, 9))
    run(tmp_path, config_of(tmp_path, "a.tif"))
    run(tmp_path, config_of(tmp_path, {"path": "a.tif", "dtype": "float32", "scale": 1}))
    for keys in ({"scale": 2}, {"offset": 1}, {"nodata": 0}, {"dtype": "int32"}):
        with pytest.raises(Refused, match="was made with other settings"):
            run(tmp_path, config_of(tmp_path, {"path": "a.tif"} | keys))


@pytest.mark.parametrize(
    "keys",
    [
        {"max_error": 0.001, "nodata": -9999},
        {"max_error": 0.3, "nodata": 1000, "compression": "lerc_zstd"},  # amid the heights
        {"max_error": 0.1, "compression": "lerc_deflate"},
        {"max_error": 0.5} | DECIMETRES,
        {"max_error": 0},
    ],
)
def test_lerc_keeps_voids_and_stays_within_its_error_at_every_level(tmp_path, keys):
    write(tmp_path, holed())
    plain = {"path": "plain.tif"} | keys | {"compression": "deflate", "max_error": 0}
    config = config_of(tmp_path, plain, {"path": "lerc.tif", "compression": "lerc"} | keys)
    run(tmp_path, config)
    assert cog_validate(tmp_path / "lerc.tif", strict=True, quiet=True) == (True, [], [])
    allowed = keys["max_error"] / keys.get("scale", 1)
    with rasterio.open(tmp_path / "lerc.tif") as dataset:
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
    assert structure["COMPRESSION"] == keys.get("compression", "lerc").upper()
    assert float(structure.get("MAX_Z_ERROR", 0)) == allowed
    for exact, lossy in zip(
        *(levels(tmp_path / it) for it in ("plain.tif", "lerc.tif")), strict=True
    ):
        np.testing.assert_array_equal(np.isnan(lossy), np.isnan(exact))
        assert allowed / 2 <= np.nanmax(np.abs(lossy - exact)) <= allowed
    assert not faults(tmp_path, config)


def test_lerc_is_as_small_as_gdals_and_can_be_a_source(tmp_path):
    write(tmp_path, heights := hills(512, 512))
    run(tmp_path, config_of(tmp_path, {"path": "a.tif"} | LERC | {"max_error": 0.001}))
    options = {"compress": "lerc", "max_z_error": 0.001, "blocksize": 512}
    theirs = write_raster(tmp_path / "gdal.tif", heights, driver="COG", **options)
    assert (tmp_path / "a.tif").stat().st_size < 1.02 * theirs.stat().st_size
    assert np.abs(warp(job(tmp_path / "a.tif", crs=32632))[0] - heights).max() <= 0.001


def test_verify_allows_lercs_error_and_no_more(tmp_path, monkeypatch):
    write(tmp_path, np.full((9, 9), 100, "float32"))
    monkeypatch.setattr("tilepipe.commit.encode.snap", lambda _, heights: heights + 1 / 64)
    run(tmp_path, config := config_of(tmp_path, {"path": "a.tif"} | LERC))
    assert "pixels differ" in faults(tmp_path, config)[0]


@pytest.mark.parametrize("seed", range(2))
def test_any_tile_survives_lerc_within_the_error(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        dtype = str(random.choice(["float32", "float32", "int16", "uint16", "int32"]))
        ends = (
            [np.nan, -9999, -0.35, -3.4028235e38] if dtype == "float32" else [np.iinfo(dtype).max]
        )
        error, nodata = 10 ** random.uniform(-5, 2), float(random.choice([0, 7, *ends]))
        spec = OutputSpec(None, dtype, nodata, max_error=error)
        # A few round values tempt LERC to widen its step.
        values = random.normal(random.choice([0, 8848, 32767]), 10 ** random.uniform(-2, 4), 256)
        values = random.choice(values.round(random.choice([1, 9]))[: random.choice([3, 256])], 256)
        values[random.random(256) < random.choice([0, 0.2])] = np.nan
        exact = quantize(spec, values.astype("float32").reshape(16, 16))
        snapped = snap(spec, exact)
        blob = lerc.encode(to_stored(spec, snapped), spec.lossy_step)
        np.testing.assert_array_equal(from_stored(lerc.decode(blob), spec), snapped)
        np.testing.assert_array_equal(snap(spec, snapped), snapped)
        np.testing.assert_allclose(snapped, exact, rtol=0, atol=error)


def test_updates_of_lerc_have_the_pixels_and_statistics_of_a_fresh_run(tmp_path):
    """The strip is so long that a pixel of its last overviews spans several chunks."""
    write(tmp_path, holed())
    write(tmp_path, hills(24, 9), "far", 500_000 + 10 * 270_000)
    run(tmp_path, config := config_of(tmp_path, {"path": "a.tif"} | LERC))
    for seed in (1, 2):
        write(tmp_path, hills(24, 200, seed), "0", 500_000 + 10 * (150 + 500 * (seed - 1)))
        assert run(tmp_path, config, update=True)["chunks"]["computed"] <= 2
    run(tmp_path, config_of(tmp_path, {"path": "fresh.tif"} | LERC))
    with rasterio.open(tmp_path / "a.tif") as one, rasterio.open(tmp_path / "fresh.tif") as other:
        assert len(one.overviews(1)) == 10
        assert one.tags(1) == other.tags(1)
    for level in range(1, 11):
        np.testing.assert_equal(*(read_tiff(tmp_path / it, level) for it in ("a.tif", "fresh.tif")))


def test_verify_allows_for_numbers_that_were_moved_off_nodata(tmp_path):
    heights = np.random.default_rng(0).uniform(-0.3, 0.3, (200, 600)).astype("float32")
    write_raster(tmp_path / "shore.tif", heights)
    stored = {"dtype": "int16", "scale": 0.1, "nodata": 0}
    lossy = {"compression": "lerc", "max_error": 0.1}
    outputs = [{"path": "a.tif"} | stored, {"path": "b.tif"} | stored | lossy]
    outputs.append({"path": "c.tif", "product": "aspect", "dtype": "int16", "nodata": 100})
    run(tmp_path, config := job("shore.tif", outputs, resolution=60))
    assert not faults(tmp_path, config)


@pytest.mark.parametrize("nodata", [20_000_000, 19_999_999, -20_000_000])
def test_a_height_stays_off_a_nodata_whose_neighbours_float32_lacks(tmp_path, nodata):
    write(tmp_path, np.tile(np.float32([200, 199, -200, 201]), (4, 1)))
    output = {"path": "a.tif", "dtype": "int32", "scale": 1e-5, "nodata": nodata}
    run(tmp_path, config := config_of(tmp_path, output))
    with rasterio.open(tmp_path / "a.tif") as dataset:
        stored = dataset.read(1, masked=True)
    assert stored.count() == 16
    assert stored[0].tolist() == pytest.approx([2e7, 1.99e7, -2e7, 2.01e7], abs=2)
    assert not faults(tmp_path, config)


def test_an_aspects_type_must_hold_every_direction(tmp_path):
    write(tmp_path, holed())
    aspect = {"path": "a.tif", "product": "aspect"}
    for keys in (
        {"dtype": "uint8"},
        {"dtype": "int16", "scale": 0.01},
        {"dtype": "uint16", "offset": 9},
    ):
        with pytest.raises(Refused, match=r"dtype: .* but an aspect goes from 0 to 360"):
            run(tmp_path, config_of(tmp_path, aspect | keys))
    for keys in {"dtype": "uint8", "scale": 1.5}, {"dtype": "uint16", "scale": 0.01}:
        report = run(tmp_path, config := config_of(tmp_path, aspect | keys), overwrite=True)
        assert not report["warnings"]
        assert not faults(tmp_path, config)
