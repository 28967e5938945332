"""Which jobs get worker processes unasked, and which get them before they are planned."""

import sys
from pathlib import Path

import botocore
import certifi
import dask
import fsspec.config
import psutil
import pytest
import rioxarray
import xarray

from tests.support.jobs import job, run, scripted, warp
from tests.support.rasters import assert_same_bits, hills, read_tiff, write_raster
from tilepipe import runner
from tilepipe.cluster import roster
from tilepipe.cluster.workers import head_start, processes
from tilepipe.cluster.workers.head_start import looks_long
from tilepipe.config import parse_config
from tilepipe.errors import Refused
from tilepipe.execution.sizing import Needs
from tilepipe.execution.workload import Workload


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    for module in head_start, processes:
        monkeypatch.setattr(module, "usable_cores", lambda: 8)
    monkeypatch.setattr("tilepipe.core.threads.usable_cores", lambda: 8)


@pytest.fixture
def tiles(tmp_path):
    (folder := tmp_path / "tiles [2024]" / "east").mkdir(parents=True)
    for name in "a.tif", "b.TIF", "c.xyz":
        with (folder / name).open("wb") as file:
            file.truncate(300 << 20)
    return folder.parent


def guess(source, output, overwrite=False, **target):
    config = {"sources": [source], "target": {"crs": 3857} | target, "outputs": str(output)}
    return looks_long(parse_config(config), overwrite=overwrite)


def test_only_the_whole_of_many_local_bytes_looks_long(tmp_path, tiles):
    out = tmp_path / "out.tif"
    assert guess(str(tiles), out)
    assert guess(str(tmp_path / "*/east/*"), out)
    assert not guess(str(tiles / "east/a.tif"), out)
    assert not guess(str(tmp_path / "absent"), out)
    assert not guess("s3://bucket/tiles/", out)
    assert not guess({"path": str(tiles), "overviews": True}, out)
    assert not guess(str(tiles), out, bounds=[0, 0, 1, 1])
    out.touch()
    assert not guess(str(tiles), out)
    assert guess(str(tiles), out, overwrite=True)


@pytest.mark.slow
def test_a_wrong_guess_leaves_the_job_in_this_process(tmp_path, monkeypatch):
    made, start = [], runner.WorkerProcesses
    monkeypatch.setattr(head_start, "_LONG_BYTES", 1)
    monkeypatch.setattr(runner, "WorkerProcesses", lambda it: made.append(start(it)) or made[-1])
    monkeypatch.setattr("tilepipe.cluster.connect.dask_executor", None)
    source = write_raster(tmp_path / "in.tif", hills(50, 60))
    assert run(tmp_path, job(source) | {"run": {"device": "cpu"}})["chunks"]["total"] == 1
    assert [it._process.returncode for it in made[0].started] == [-9, -9]


@pytest.mark.parametrize(
    ("cpu_seconds", "has_processes", "expected"),
    [(2, True, False), (6, True, True), (6, False, False), (60, False, True)],
)
def test_more_cores_do_not_keep_a_job_from_processes(cpu_seconds, has_processes, expected):
    workload = Workload(cpu_seconds, 0, 0, False, Needs(2048))
    config = parse_config(job("in.tif") | {"run": {}})
    assert workload.is_for_cluster(config, has_processes=has_processes) == expected


@pytest.fixture
def long_job(tmp_path, monkeypatch):
    monkeypatch.setattr("tilepipe.execution.workload._SHORT_SECONDS", 0)
    return job(write_raster(tmp_path / "in.tif", hills(50, 60))) | {"run": {}}


@pytest.mark.slow
def test_a_long_job_reads_an_array_that_only_this_process_has(tmp_path, long_job):
    store = f"memory://{tmp_path.name}.zarr"
    with rioxarray.open_rasterio(tmp_path / "in.tif") as array:
        array.squeeze(drop=True).to_dataset(name="z").to_zarr(store, consolidated=False)
    lazy = xarray.open_zarr(store, consolidated=False, decode_coords="all")["z"]
    run(tmp_path, long_job | {"sources": [lazy]})
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(long_job)[0])


@pytest.mark.slow
def test_workers_get_the_s3_settings_of_their_parent(tmp_path, long_job, bucket, monkeypatch):
    as_text = {"client_kwargs": {"verify": Path(certifi.where())}}
    monkeypatch.setitem(fsspec.config.conf, "s3", bucket.options | as_text)
    run(tmp_path, long_job | {"outputs": f"s3://{bucket.name}/out.tif"})
    run(tmp_path, long_job | {"sources": f"s3://{bucket.name}/out.tif"})
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(long_job)[0])


@pytest.mark.slow
def test_there_are_only_as_many_workers_as_have_room_for_a_chunk(tmp_path, long_job, monkeypatch):
    for module in "workers.processes", "local":
        monkeypatch.setattr(f"tilepipe.cluster.{module}.usable_memory", lambda: 4 << 30)
    monkeypatch.setattr(Needs, "thread_bytes", 3 << 30)
    assert processes.local_workers(parse_config(long_job).run) == 2
    assert run(tmp_path, long_job)["chunks"]["computed"] == 1


@pytest.mark.slow
def test_options_that_cannot_be_sent_keep_a_job_here(tmp_path, long_job, bucket, monkeypatch):
    bucket.put("in.tif", tmp_path / "in.tif")
    unsent = {"config_kwargs": {"client_context_params": {"it": botocore.UNSIGNED}}}
    monkeypatch.setitem(fsspec.config.conf, "s3", bucket.options | unsent)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "WorkerProcesses", None)
        assert not run(tmp_path, long_job | {"sources": f"s3://{bucket.name}/in.tif"})["warnings"]
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(long_job)[0])

    source = {"path": f"s3://{bucket.name}/in.tif", "storage_options": bucket.options}
    asked = long_job | {"sources": [source], "outputs": "asked.tif", "run": {"workers": 2}}
    [warning] = run(tmp_path, asked)["warnings"]
    assert "the workers go without them" in warning


@pytest.mark.slow
def test_a_path_object_in_sys_path_does_no_harm(tmp_path, long_job, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    assert run(tmp_path, long_job)["chunks"]["computed"] == 1


@pytest.mark.slow
def test_dask_settings_that_forbid_a_local_cluster_are_named(tmp_path, long_job):
    with (
        dask.config.set({"distributed.comm.require-encryption": True}),
        pytest.raises(Refused, match=r"dask cannot start .*[Ee]ncryption"),
    ):
        run(tmp_path, long_job)


@pytest.mark.slow
@pytest.mark.parametrize("act", [psutil.Process.terminate, psutil.Process.suspend])
def test_a_job_outlasts_workers_that_all_retire_or_freeze(tmp_path, monkeypatch, act):
    def disturb(done):
        for child in psutil.Process().children() if done == 1 else ():
            if "workers.main" in " ".join(child.cmdline()):
                workers.append(child)
                act(child)

    def kill_the_silent(warning):
        while workers and "has been silent" in warning:
            workers.pop().kill()

    workers = []
    monkeypatch.setattr(roster, "_SILENT_SECONDS", 5)
    source = write_raster(tmp_path / "in.tif", hills(960, 900))
    config = job(source, run={"workers": 2, "threads": 1, "chunk_size": 512}, resolution=40)
    report = scripted(tmp_path, config, warned=kill_the_silent, advanced=disturb)
    was_silent = any("has been silent for 5 s" in it for it in report["warnings"])
    assert was_silent == (act is psutil.Process.suspend)
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(config)[0])
