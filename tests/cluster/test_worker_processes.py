"""Which jobs get worker processes unasked, and which get them before they are planned."""

import fsspec.config
import pytest
import rioxarray
import xarray

from tests.support.jobs import job, run, warp
from tests.support.rasters import assert_same_bits, hills, read_tiff, write_raster
from tilepipe import runner
from tilepipe.cluster.workers import head_start, processes
from tilepipe.cluster.workers.head_start import looks_long
from tilepipe.config import parse_config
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
    assert run(tmp_path, job(source) | {"run": {}})["chunks"]["total"] == 1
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
    monkeypatch.setitem(fsspec.config.conf, "s3", bucket.options)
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
