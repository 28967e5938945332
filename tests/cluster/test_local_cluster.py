"""Whole jobs, on real clusters."""

import json
import os
import pty
import re
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
import rasterio
from rasterio.merge import merge

from tests.support.hosts import in_cgroup
from tests.support.jobs import TILEPIPE, command, job, run, warp, write_config
from tests.support.rasters import (
    assert_same_bits,
    hills,
    open_zarr,
    read_tiff,
    write_raster,
)
from tests.support.servers import free_port, running
from tilepipe.cluster.local import local_cluster
from tilepipe.cluster.workers.processes import WorkerProcesses, local_workers
from tilepipe.config import Run, parse_config
from tilepipe.execution.sizing import Needs

SRTM = {"resolution": 110, "align": True, "resampling": "lanczos"}


@pytest.fixture
def source(tmp_path):
    return write_raster(tmp_path / "hills.tif", hills(700, 600))


@pytest.mark.slow
def test_two_srtm_zips_become_one_dem_with_no_seam(terrain, tmp_path):
    run(tmp_path, job(terrain / "srtm/*.zip", ["dem.tif", "dem.zarr"], **SRTM))

    tiles = [f"/vsizip/{terrain}/srtm/{name}.hgt.zip/{name}.hgt" for name in ("N41E001", "N42E001")]
    [stitched], transform = merge(tiles)
    whole = write_raster(tmp_path / "whole.tif", stitched, transform, nodata=-32768)
    uncut, _ = warp(job(whole, **SRTM))
    np.testing.assert_allclose(read_tiff(tmp_path / "dem.tif"), uncut, rtol=1e-6, atol=1e-4)
    assert_same_bits(open_zarr(tmp_path / "dem.zarr").values, read_tiff(tmp_path / "dem.tif"))


@pytest.mark.slow
@pytest.mark.parametrize(("device", "crs"), [("cpu", 3857), ("opencl", 32631)])
def test_chunk_size_and_workers_change_no_bit(terrain, tmp_path, request, device, crs):
    if device == "opencl":
        request.getfixturevalue("opencl")
    for name, size, workers in (("a.tif", 2048, 1), ("b.tif", 512, 2)):
        settings = {"device": device, "chunk_size": size, "workers": workers}
        report = run(tmp_path, job(terrain / "srtm/*.zip", name, settings, crs=crs, **SRTM))
        assert {each["kind"] for each in report["devices"]} == {device}
    for level in range(3):
        assert_same_bits(read_tiff(tmp_path / "a.tif", level), read_tiff(tmp_path / "b.tif", level))


def test_the_command_tells_what_it_does(tmp_path, source):
    config = write_config(tmp_path, job(source.name, "new/dem.tif", {"chunk_size": 512}))
    done = command("run", config, "--report", tmp_path / "report.json", cwd="/", env=os.environ)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"Dashboard: http://127\.0\.0\.1:\d+/status", done.stdout)
    assert re.search(r"100%  2/2 chunks, [\d.]+ Mpx/s, 0.0 s left", done.stdout)
    assert "2 chunks on CPU" in done.stdout
    assert "\x1b" not in done.stdout

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["seconds"] > 0
    assert report["chunks"] == {"total": 2, "computed": 2, "resumed": 0}
    assert report["devices"] == [{"name": "CPU", "kind": "cpu", "chunks": 2}]
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["dem.tif"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar(tmp_path, source):
    ours, theirs = pty.openpty()
    words = [*TILEPIPE, "run", write_config(tmp_path, job(source))]
    subprocess.run(words, stdout=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(1 << 16).decode(errors="replace")
    assert "━━━" in shown


@pytest.mark.slow
@pytest.mark.parametrize(("device", "code"), [("auto", 0), ("gpu", 2), ("opencl", 2)])
def test_a_machine_with_no_opencl_platform(tmp_path, source, device, code):
    (tmp_path / "none").mkdir()
    bare = os.environ | {"OCL_ICD_VENDORS": str(tmp_path / "none"), "OCL_ICD_FILENAMES": ""}
    done = command("run", write_config(tmp_path, job(source, run={"device": device})), env=bare)
    assert done.returncode == code
    assert (tmp_path / "out.tif").exists() == (code == 0)
    if code:
        assert done.stderr.startswith(f"Error: run.device: `{device}` needs an OpenCL")
        assert not list(tmp_path.glob(".*"))
    else:
        assert done.stderr == ""
        assert "on CPU" in done.stdout


@pytest.mark.slow
def test_the_scheduler_that_the_config_names(tmp_path, source):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    dask = [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with (
        running(*dask, "scheduler", "--port", port, *quiet, port=port),
        running(*dask, "worker", address, "--no-nanny", *quiet),
    ):
        for name in ("first.tif", "second.tif"):
            run(tmp_path, job(source, name, {"scheduler": address, "chunk_size": 512}))
            assert_same_bits(read_tiff(tmp_path / name), warp(job(source))[0])


def test_the_dashboard_answers(source):
    config = parse_config(job(source))
    with local_cluster(config.run, Needs(512), WorkerProcesses(config)) as client:
        assert client.dashboard_link.startswith("http://127.0.0.1:")
        with urllib.request.urlopen(client.dashboard_link) as page:
            assert b"Bokeh" in page.read()


def test_a_finished_job_is_left_alone(tmp_path, source):
    config = job(source, ["out.tif", "out.zarr"])
    run(tmp_path, config)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    report = run(tmp_path, config)
    assert report["chunks"] == {"total": 1, "computed": 0, "resumed": 1}
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == stamps


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_another_jobs_output_needs_overwrite(tmp_path, source, name):
    def width():
        if name == "out.zarr":
            return open_zarr(tmp_path / name).shape[1]
        with rasterio.open(tmp_path / name) as dataset:
            return dataset.width

    run(tmp_path, job(source, name, resolution=100))
    before = width()
    config = write_config(tmp_path, job(source, name, resolution=500))
    refused = command("run", config)
    assert (refused.returncode, width()) == (2, before)
    assert "--overwrite" in refused.stderr
    assert command("run", config, "--overwrite").returncode == 0
    assert width() == round(before / 5)
    assert not (tmp_path / name / "1").exists()


@pytest.mark.slow
def test_the_demo_runs_and_keeps_edits(tmp_path):
    assert command("demo", tmp_path).returncode == 0
    heights = read_tiff(tmp_path / "out/dem.tif")
    assert 0.5 < np.isfinite(heights).mean() < 0.95
    assert_same_bits(open_zarr(tmp_path / "out/dem.zarr").values, heights)

    edited = (tmp_path / "config.yaml").read_text() + "# mine\n"
    (tmp_path / "config.yaml").write_text(edited)
    assert "Nothing to do" in command("demo", tmp_path).stdout
    assert (tmp_path / "config.yaml").read_text() == edited


@pytest.mark.parametrize(
    ("cores", "quota", "settings", "expected"),
    [
        (16, "max 100000", {"device": "gpu"}, 4),
        (16, "max 100000", {"device": "cpu"}, 4),
        (64, "max 100000", {"device": "gpu"}, 8),
        (64, "350000 100000", {"device": "gpu"}, 2),
        (64, "max 100000", {"device": "gpu", "threads": 3}, 1),
    ],
)
def test_workers_suit_the_cores_or_a_containers_quota(
    tmp_path, monkeypatch, cores, quota, settings, expected
):
    in_cgroup(monkeypatch, tmp_path, "0::/", {"cpu.max": quota})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.setattr("tilepipe.cluster.workers.processes.usable_memory", lambda: 64 << 30)
    assert local_workers(Run(**settings)) == expected


@pytest.mark.parametrize(("gibibytes", "expected"), [(1, 1), (4, 2)])
def test_many_cores_do_not_spread_little_memory_too_thin(
    tmp_path, monkeypatch, gibibytes, expected
):
    in_cgroup(monkeypatch, tmp_path, "0::/", {"memory.max": gibibytes << 30})
    monkeypatch.setattr("tilepipe.cluster.workers.processes.usable_cores", lambda: 64)
    assert local_workers(Run(device="gpu")) == expected
