"""What other people's readers make of our files."""

import json
import warnings

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray
import zarr_cm
from rio_cogeo.cogeo import cog_validate

from tests.support.jobs import job, run, warp
from tests.support.rasters import (
    assert_same_bits,
    hills,
    north_up,
    open_zarr,
    read_tiff,
    write_raster,
    write_zip,
)
from tilepipe.commit import s3
from tilepipe.formats.cog import writer

UTM = {"crs": 32632}


def utm_raster(path, heights, west=500_000, north=5_200_000):
    return write_raster(path, heights, north_up(west, north, 10), "EPSG:32632")


def assert_valid_cog(path):
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])


def halved(heights):
    rows, cols = heights.shape
    even = np.pad(heights.astype(float), ((0, rows % 2), (0, cols % 2)), constant_values=np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(even.reshape(-1, 2, even.shape[1] // 2, 2), axis=(1, 3))


@pytest.fixture(scope="module")
def islands(tmp_path_factory):
    """Two patches far apart, so that levels span several nodes and most tiles are empty."""
    folder = tmp_path_factory.mktemp("islands")
    holed = hills(701, 901)
    holed[::3, 100:300] = np.nan
    utm_raster(folder / "in/a.tif", holed)
    utm_raster(folder / "in/b.tif", hills(333, 777, seed=1), 541_000, 5_190_000)
    config = job(folder / "in/*.tif", ["dem.tif", "dem.zarr"], {"chunk_size": 512}, **UTM)
    run(folder, config)
    return folder, *warp(config)


def test_the_cog_is_valid_and_sparse(islands):
    folder, heights, grid = islands
    assert_valid_cog(folder / "dem.tif")
    assert_same_bits(read_tiff(folder / "dem.tif"), heights)
    with rasterio.open(folder / "dem.tif") as dataset:
        assert (dataset.crs.to_epsg(), dataset.transform) == (32632, grid.transform)
        assert np.isnan(dataset.nodata)
        assert dataset.block_shapes == [(512, 512)]
        assert dataset.overviews(1) == [2, 4, 8, 16]
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        assert structure.items() >= {"LAYOUT": "COG", "PREDICTOR": "3"}.items()
        assert structure["COMPRESSION"] == "DEFLATE"
        assert dataset.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1)
        assert dataset.get_tag_item("BLOCK_OFFSET_4_0", "TIFF", bidx=1) is None


def test_each_overview_is_the_mean_of_the_one_before(islands):
    folder, below, _ = islands
    for level in range(1, 5):
        heights = read_tiff(folder / "dem.tif", level)
        np.testing.assert_allclose(heights, halved(below), rtol=2e-7)
        assert_same_bits(open_zarr(folder / "dem.zarr", level).values, heights)
        below = heights


def test_the_zarr_opens_with_its_crs_and_coordinates(islands):
    folder, heights, grid = islands
    for level in (0, 3):
        elevation = open_zarr(folder / "dem.zarr", level)
        step = 10 * 2**level
        assert elevation.rio.crs.to_epsg() == 32632
        assert elevation.rio.transform() == north_up(500_000, 5_200_000, step)
        assert (elevation.x[0], elevation.y[1]) == (500_000 + step / 2, 5_200_000 - 1.5 * step)
    assert_same_bits(open_zarr(folder / "dem.zarr").values, heights)
    tree = xarray.open_datatree(folder / "dem.zarr", engine="zarr", consolidated=False)
    assert sorted(tree.children) == ["0", "1", "2", "3", "4"]

    root = json.loads((folder / "dem.zarr/zarr.json").read_text())["attributes"]
    zarr_cm.validate_all(root)
    assert (root["proj:code"], root["spatial:bbox"]) == ("EPSG:32632", list(grid.bounds))
    assert [entry["asset"] for entry in root["multiscales"]["layout"]] == list("01234")
    array = json.loads((folder / "dem.zarr/0/elevation/zarr.json").read_text())
    assert (array["zarr_format"], array["codecs"][0]["name"]) == (3, "sharding_indexed")


@pytest.mark.parametrize(
    ("dtype", "nodata", "stored"),
    [
        ("int16", None, [-32767, -3, -2, 0, 1, 3, 32767, -32768]),
        ("uint16", None, [0, 0, 0, 0, 1, 3, 65534, 65535]),
        ("uint16", 0, [1, 1, 1, 1, 1, 3, 65535, 0]),
        ("int16", 3, [-32768, -3, -2, 0, 1, 2, 32767, 3]),
        ("int32", None, [-(2**31) + 1, -3, -2, 0, 1, 3, 2**31 - 1, -(2**31)]),
        ("float32", -9999, [-3e9, -2.75, -2.5, 0.25, 0.5, 2.5, 3e9, -9999]),
    ],
)
def test_types_round_clamp_and_keep_clear_of_nodata(tmp_path, dtype, nodata, stored):
    row = np.array([-3e9, -2.75, -2.5, 0.25, 0.5, 2.5, 3e9, np.nan], "float32")
    source = utm_raster(tmp_path / "in.tif", np.tile(row, (4, 1)))
    compressions = ("deflate", "zstd", "lzw", "none")
    outputs = [{"path": f"{name}.tif", "compression": name} for name in compressions]
    report = run(tmp_path, job(source, [*outputs, "dem.zarr"], dtype=dtype, nodata=nodata, **UTM))
    assert any("are clamped" in warning for warning in report["warnings"]) == (dtype != "float32")
    for name in compressions:
        assert_valid_cog(tmp_path / f"{name}.tif")
        with rasterio.open(tmp_path / f"{name}.tif") as dataset:
            assert (dataset.dtypes[0], dataset.nodata) == (dtype, stored[-1])
            assert dataset.profile.get("compress", "none") == name
            assert dataset.read(1)[2].tolist() == stored
    np.testing.assert_array_equal(open_zarr(tmp_path / "dem.zarr")[2], [*stored[:-1], np.nan])


@pytest.mark.parametrize("nodata", [0, -9999])
def test_a_height_equal_to_a_float_nodata_stays_valid(tmp_path, nodata):
    source = utm_raster(tmp_path / "in.tif", np.full((4, 4), nodata, "float32"))
    run(tmp_path, job(source, nodata=nodata, **UTM))
    np.testing.assert_allclose(read_tiff(tmp_path / "out.tif"), nodata, rtol=1e-6, atol=1e-6)


def test_integer_overviews_halve_what_was_stored(tmp_path):
    source = utm_raster(tmp_path / "in.tif", hills(1101, 1300))
    run(
        tmp_path,
        job(source, ["out.tif", {"path": "flat.tif", "overviews": False}], dtype="int16", **UTM),
    )
    levels = [read_tiff(tmp_path / "out.tif", level) for level in range(3)]
    assert_same_bits(levels[1], np.floor(halved(levels[0]) + 0.5))
    assert_same_bits(levels[2], np.floor(halved(levels[1]) + 0.5))
    with rasterio.open(tmp_path / "flat.tif") as dataset:
        assert dataset.overviews(1) == []


def test_a_file_past_the_classic_limit_is_a_bigtiff(tmp_path, monkeypatch):
    heights = hills(600, 1100)
    source = utm_raster(tmp_path / "in.tif", heights)
    run(tmp_path, job(source, "classic.tif", **UTM))
    monkeypatch.setattr(writer, "_CLASSIC_LIMIT", (tmp_path / "classic.tif").stat().st_size - 1)
    run(tmp_path, job(source, "big.tif", **UTM))
    for name, signature in (("classic.tif", b"II*\0"), ("big.tif", b"II+\0")):
        assert (tmp_path / name).read_bytes()[:4] == signature
        assert_valid_cog(tmp_path / name)
        assert_same_bits(read_tiff(tmp_path / name), heights)


@pytest.mark.slow
def test_s3_to_s3_gives_the_same_files_as_a_disk(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(s3, "_PART_SIZE", 5 << 20)
    heights, local = hills(1100, 2400), tmp_path / "local"
    packed = utm_raster(tmp_path / "packed.tif", heights[:, :800])
    write_zip(
        utm_raster(local / "b.tif", heights[:, 800:1600], 508_000).with_name("a.zip"),
        {"dem/a.tif": packed},
    )
    transform = north_up(516_000, 5_200_000, 10)
    write_raster(local / "c.tif", heights[:, 1600:], transform, "EPSG:32632", tiled=True)
    for path in local.iterdir():
        bucket.put(f"in/{path.name}", path)

    target = {"resampling": "cubic", "resolution": 13}
    run(tmp_path, job("local/*", ["dem.tif", "dem.zarr"], **target))
    outputs = [bucket.entry("out/dem.tif"), bucket.entry("out/dem.zarr")]
    config = job(bucket.entry("in/*"), outputs, **target)
    run(tmp_path, config)

    assert "-" in bucket.fs.info(f"{bucket.name}/out/dem.tif")["ETag"], "not a multipart upload"
    fetched = bucket.download(tmp_path / "s3") / "out"
    assert sorted(path.name for path in fetched.iterdir()) == ["dem.tif", "dem.zarr"]
    assert_valid_cog(fetched / "dem.tif")
    for level in range(3):
        truth = read_tiff(tmp_path / "dem.tif", level)
        assert_same_bits(read_tiff(fetched / "dem.tif", level), truth)
        assert_same_bits(open_zarr(fetched / "dem.zarr", level).values, truth)
    assert run(tmp_path, config)["chunks"]["computed"] == 0
