"""Devices that fail, hang, crash and lie."""

import json
import os
import re
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import bad_driver, oracle
from tests.support.jobs import command, job, plan, run, warp, write_config
from tests.support.rasters import assert_same_bits, hills, open_zarr, read_tiff, write_raster
from tilepipe.commit.disk import DiskClaim
from tilepipe.commit.ledger import Ledger
from tilepipe.commit.staging import StagedNode
from tilepipe.config import parse_config
from tilepipe.core.methods import Method
from tilepipe.devices import checks, reference, watchdog
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.devices.faults import DeviceFailed, Fault
from tilepipe.execution import parts
from tilepipe.formats.registry import make_writer
from tilepipe.formats.writer import TILE
from tilepipe.kernels.cpu.backend import CpuBackend

OPENCL = {"device": "opencl", "chunk_size": 512, "threads": 1}


@pytest.fixture
def source(tmp_path):
    """Six chunks, under one overview."""
    return write_raster(tmp_path / "hills.tif", hills(960, 900))


@pytest.fixture
def patch(monkeypatch, opencl):
    bad_driver.one_device(monkeypatch.setattr)
    return monkeypatch.setattr


@pytest.fixture
def new_bench():
    backend_pool = BackendPool()
    yield backend_pool
    backend_pool.close()


@pytest.fixture
def driver(tmp_path, monkeypatch, opencl):
    def install(*calls):
        monkeypatch.syspath_prepend(bad_driver.for_workers(tmp_path, ("one_device",), *calls))

    return install


class Reference(CpuBackend):
    """The numpy that devices are held against, made to do every pixel."""

    def warp(self, launch):
        sampling, source, window, pieces, out = launch[:5]
        for positions, block, part, _ in pieces:
            rows, cols = np.mgrid[part.slices(block)].reshape(2, -1)
            at = reference.places(sampling.method, positions, cols, rows)
            at[0] -= [[window.left], [window.top]]
            out[rows + block.top, cols + block.left] = reference.resample(sampling, source, at)[0]


class Strict(CpuBackend):
    def warp(self, launch):
        super().warp(launch)
        assert checks._misses(launch, launch.pieces, 200, np.random.default_rng(0))[0] == []


@pytest.mark.parametrize("method", oracle.METHODS)
def test_the_reference_is_right_and_raises_no_false_alarm(tmp_path, method):
    heights = hills(50, 60)
    heights[10:20, 15:30] = heights[30::4, 5::3] = np.nan
    source = write_raster(tmp_path / "voids.tif", heights)
    assert checks.self_test(CpuBackend(), Method[method.upper()]) is None
    for crs, resolution in ((3857, 90), (3857, 280), (3413, 80), (3413, 230), (4326, 1 / 600)):
        config = job(source, crs=crs, resolution=resolution, resampling=method)
        warp(config, Strict())
        found, grid = warp(config, Reference())
        if crs != 4326:  # where every position is a tie
            truth = oracle.expected(source, grid, method)
            oracle.assert_within_tolerance(found, truth.heights, truth.relief, method)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (("miscompiles", "return home;", "return no_such_name;"), "no_such_name"),
        (("miscompiles", "i >= piece[WIDTH]", "i == 5 || i >= piece[WIDTH]"), "unwritten"),
        (("miscompiles", "origins[2 * cell + 1]", "(origins[2 * cell + 1] + 1)"), "self-test"),
        (("miscompiles", "vload3(column,", "vload3(column / 2,"), "self-test"),
        (("has_no_memory",), "INVALID_BUFFER_SIZE|ALLOCATION_FAILURE"),
        (("fails_its_events",), "did not complete"),
    ],
    ids=["build", "dropped writes", "mesh off by one", "axes misindexed", "memory", "event"],
)
def test_a_bad_device_is_found_before_its_first_chunk(patch, new_bench, fault, reason):
    getattr(bad_driver, fault[0])(patch, *fault[1:])
    assert new_bench.backend("opencl", Method.NEAREST).device.kind == "cpu"
    [held] = new_bench.faults.values()
    assert re.search(reason, held.reason)


def test_a_spot_check_finds_an_error_of_half_a_metre(patch, new_bench, source):
    bad_driver.goes_wrong_after(patch, 1, 0.5)
    backend = new_bench.backend("opencl", Method.BILINEAR)
    warp(job(source), backend)
    with pytest.raises(DeviceFailed, match="spot check"):
        warp(job(source), backend)
    with pytest.raises(DeviceFailed, match="spot check"):
        backend.allocate((1, 1))


def test_a_second_device_takes_over_from_the_first(new_bench, opencl):
    if len(new_bench.devices("opencl")) < 2:
        pytest.skip("this machine has one device")
    first = new_bench.backend("opencl", Method.BILINEAR)
    new_bench.quarantine([Fault(*first.device_id, "another worker saw it fail.")])
    second = new_bench.backend("opencl", Method.BILINEAR)
    assert second.device_id != first.device_id


def assert_as_on_the_cpu(tmp_path, source):
    run(tmp_path, job(source, "clean.tif"))
    for level in range(3):
        clean = read_tiff(tmp_path / "clean.tif", level)
        assert_same_bits(read_tiff(tmp_path / "out.tif", level), clean)


@pytest.mark.slow
def test_the_chunks_of_a_device_that_lies_are_redone(tmp_path, source, driver):
    driver(("goes_wrong_after", 4))
    report = run(tmp_path, job(source, ["out.tif", "out.zarr"], OPENCL))
    [quarantined] = report["quarantined"]
    assert quarantined["wrong_numbers"]
    assert quarantined["chunks_revoked"] == 4
    assert report["devices"] == [{"name": "CPU", "kind": "cpu", "chunks": 6}]
    assert all(use["mpx_per_second"] > 0 for use in report["device_use"])
    assert_as_on_the_cpu(tmp_path, source)
    assert_same_bits(open_zarr(tmp_path / "out.zarr").values, read_tiff(tmp_path / "out.tif"))


@pytest.mark.slow
def test_the_parts_of_a_device_that_lies_are_redone(tmp_path, source, driver, monkeypatch):
    monkeypatch.setattr(parts, "WINDOW_PIXELS", 100_000)
    driver(("goes_wrong_after", 4))
    config = job(source, run=OPENCL, resolution=500, resampling="average")
    report = run(tmp_path, config)
    assert report["quarantined"][0]["wrong_numbers"]
    assert report["chunks"]["total"] == 1
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(config)[0])


@pytest.mark.slow
def test_with_no_gpu_left_the_job_fails_and_only_a_liars_work_is_lost(tmp_path, source, opencl):
    def attempt(*calls):
        folder = bad_driver.for_workers(tmp_path, ("one_device",), ("passes_for_a_gpu",), *calls)
        config = write_config(tmp_path, job(source, run=OPENCL | {"device": "gpu"}))
        done = command("run", config, env=os.environ | {"PYTHONPATH": folder})
        assert done.returncode == 1
        assert "Error: run.device: `gpu` has no device left" in done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    def staged():
        pages = (tmp_path / ".out.tif.tilepipe/journal").iterdir()
        return [r for page in pages for r in json.loads(page.read_text().partition("\n")[2])]

    assert "crashed its worker" in attempt(("stops_in", "finish", "SIGSEGV", 10))
    assert staged()
    assert not [record for record in staged() if "revoked" in record["notes"]]
    assert "encoded a tile wrongly" in attempt(("garbles_tiles_after", 1))

    assert run(tmp_path, job(source, run={"chunk_size": 512}))["chunks"]["resumed"] == 0
    assert_as_on_the_cpu(tmp_path, source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "how", "reason"),
    [
        ("finish", "hang", "no answer in 3 s"),
        ("Program", "hang", "no answer in 3 s"),
        ("get_platforms", "SIGABRT", "crashed its worker"),
    ],
)
def test_the_cpu_takes_over_from_a_driver_that_stops(tmp_path, source, driver, call, how, reason):
    driver(("stops_in", call, how))
    report = run(tmp_path, job(source, run=OPENCL | {"device_timeout": 3}))
    [quarantined] = report["quarantined"]
    assert reason in quarantined["reason"]
    assert report["devices"] == [{"name": "CPU", "kind": "cpu", "chunks": 6}]


@pytest.mark.slow
def test_a_worker_killed_in_the_lock_does_not_block_the_next(
    tmp_path, source, driver, backend_pool
):
    driver(("stops_in", "finish", "SIGKILL", 3, str(tmp_path / "killed")))
    report = run(tmp_path, job(source, run=OPENCL))
    assert (tmp_path / "killed").exists()
    assert report["quarantined"] == []
    assert [(each["kind"], each["chunks"]) for each in report["devices"]] == [("opencl", 6)]
    undisturbed, _ = warp(job(source), backend_pool.backend("opencl", Method.BILINEAR))
    assert_same_bits(read_tiff(tmp_path / "out.tif"), undisturbed)


def test_a_suspension_in_a_driver_call_is_no_hang(monkeypatch):
    def first_overdue(seconds):
        for clock.now in seconds:
            if timer.is_overdue(call):
                return clock.now
        return None

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watchdog, "time", clock)
    call, timer = watchdog.DriverCall(120, 120, "GPU", "0"), watchdog.HangTimer()
    assert first_overdue([*range(10), *range(310, 999)]) == 310 + 121
    clock.now = 0
    timer = watchdog.HangTimer()
    assert first_overdue(range(999)) == 121


def test_revoking_a_chunk_revokes_the_overviews_above_it(tmp_path, source):
    config = job(source, tmp_path / "out.tif", {"chunk_size": 512}, resolution=10)
    planned = plan(config)
    writer = make_writer(parse_config(config).outputs[0], planned.spec)
    squares = [chunk.square for chunk in planned.chunks]
    leaves = {writer.pyramid.leaf(square): str(square) for square in squares}

    def finish(ledger, nodes, attempt):
        """Returns the levels of the overviews that had to be made."""
        levels = []
        for node in nodes:
            ledger.commit(node, leaves[node], StagedNode(attempt, np.array([], TILE), None), {})
        while ledger.ready_overviews:
            levels.append((node := ledger.ready_overviews.popleft()).level)
            ledger.commit(
                node, ledger.inputs(node), StagedNode(attempt, np.array([], TILE), None), {}
            )
        assert ledger.complete
        return levels

    suspect, sound, *_ = leaves
    with (
        DiskClaim(writer.location, False).hold() as claim,
        closing(Ledger(writer, planned.chunks, claim)) as ledger,
    ):
        levels = finish(ledger, leaves, "first")
        ledger.revoke({suspect: leaves[suspect]})
        with closing(Ledger(writer, planned.chunks, claim)) as after_a_kill:
            assert not after_a_kill.record_for(leaves[suspect])
            assert after_a_kill.record_for(leaves[sound])
        assert len(levels) > len(set(levels)) > 1
        assert finish(ledger, [suspect], "second") == sorted(set(levels))
