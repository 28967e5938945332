"""Outputs that lie among the sources."""

import os
import shutil

import pytest
import rasterio.shutil

from tests.support import jobs
from tests.support.jobs import job, run
from tests.support.rasters import hills, write_raster
from tilepipe.errors import Refused

OUTPUTS = [
    {"path": "a.tif"},  # named as a sidecar of the source would be
    {"path": "web.pmtiles", "tile_size": 256},
    {"path": "store", "format": "zarr"},
    {"path": "sheets", "format": "cog", "sheet_size": 512},
]


def outputs_in(folder, **more):
    return [each | {"path": f"{folder}/{each['path']}"} | more for each in OUTPUTS]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dems")
    write_raster(folder / "a.bil", hills(20, 20), driver="EHdr")
    run(folder, job(".", OUTPUTS))
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "dems")


@pytest.mark.parametrize("source", ["", "**/*"])
def test_a_rerun_does_nothing(finished, source):
    report = run(finished, job(f"./{source}", OUTPUTS))
    assert report["chunks"]["computed"] == 0
    assert report["warnings"] == []
    reasons = {each["path"]: each["reason"] for each in report["skipped"]}
    for name in ("a.tif", "web.pmtiles", "store/zarr.json", "sheets/r000_c000.tif"):
        assert reasons[f"{finished}/{name}"] == "an output of this job"


def test_another_jobs_output_is_not_replaced_unasked_nor_read(folder):
    with pytest.raises(Refused, match=r"a\.tif: it exists"):
        run(folder, job(".", OUTPUTS, resampling="cubic"))
    assert jobs.plan(job(folder, outputs_in(folder))).layers[0].name.endswith("a.bil")


def test_another_jobs_output_may_be_meant_as_a_source_so_it_is_never_replaced(folder):
    before = (folder / "a.tif").read_bytes()
    with pytest.raises(Refused, match=r"a\.tif: it is another job's output, and lies among"):
        run(folder, job("a.*", "a.tif", resampling="cubic"), overwrite=True)
    assert (folder / "a.tif").read_bytes() == before


def test_through_a_link(folder):
    (link := folder.with_name("link")).symlink_to(folder)
    assert len(jobs.plan(job(link, outputs_in(folder))).layers) == 1


def test_on_s3(finished, bucket):
    for file in filter(os.path.isfile, finished.rglob("*")):
        bucket.put(f"dems/{file.relative_to(finished)}", file)
    outputs = outputs_in(f"{bucket.url}/dems", storage_options=bucket.options)
    [layer] = jobs.plan(job(bucket.entry("dems"), outputs)).layers
    assert layer.name.endswith("a.bil")


@pytest.mark.parametrize("named", ["a.tif", "sheets", "sheets/*.tif"])
def test_an_output_that_is_named_as_a_source_is_refused(folder, named):
    with pytest.raises(Refused, match="would replace the source"):
        run(folder, job([".", named], OUTPUTS), overwrite=True)


@pytest.mark.parametrize("name", ["a.tif", "store/mine.tif", "sheets/r009_c009.tif"])
def test_a_file_that_tilepipe_did_not_write_is_refused(folder, finished, name):
    rasterio.shutil.copy(finished / "a.tif", folder / name, driver="GTiff")  # stamp and all
    before = (folder / name).read_bytes()
    with pytest.raises(Refused, match=f"would replace the source .*{name}"):
        run(folder, job(".", OUTPUTS), overwrite=True)
    assert (folder / name).read_bytes() == before


def test_a_dangling_link_does_not_make_a_folder_a_store(tmp_path):
    source = write_raster(tmp_path / "in.tif", hills(9, 9))
    (folder := tmp_path / "mine.zarr").mkdir()
    (folder / "thesis.txt").write_text("years of work")
    (folder / ".zgroup").symlink_to("not fetched")
    with pytest.raises(Refused, match="not even --overwrite"):
        run(tmp_path, job(source, folder), overwrite=True)
    assert (folder / "thesis.txt").exists()
