"""The device lock, and the OpenCL kernels under scrutiny."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

from tests.support.jobs import job, warp
from tests.support.rasters import hills, write_raster
from tests.support.servers import running
from tests.support.tools import need
from tilepipe.core.methods import Method
from tilepipe.devices.lock import device_lock, reserve_device
from tilepipe.sources.read import WindowReader

ROOT = Path(__file__).parents[2]


def test_each_worker_gets_its_own_device_until_they_run_out(tmp_path):
    devices = [f"{tmp_path} a", f"{tmp_path} b"]
    with ExitStack() as staying:
        with ExitStack() as leaving:
            assert reserve_device(devices, leaving) == 0
            assert [reserve_device(devices, staying) for _ in range(3)] == [1, 0, 1]
        assert reserve_device(devices, staying) == 0


def test_the_lock_holds_between_processes_and_dies_with_its_holder(tmp_path):
    holder = (
        "import sys, time; from tilepipe.devices.lock import device_lock\n"
        "with device_lock(sys.argv[1]): print(flush=True); time.sleep(100)"
    )
    entered = threading.Event()

    def enter():
        with device_lock(str(tmp_path)):
            entered.set()

    with running(sys.executable, "-c", holder, tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        threading.Thread(target=enter, daemon=True).start()
        assert not entered.wait(0.3)
    assert entered.wait(30)


def test_sources_are_read_outside_the_lock(tmp_path, opencl, monkeypatch):
    from tilepipe.kernels.opencl.backend import OpenClBackend

    events, original = [], WindowReader.read

    @contextmanager
    def lock():
        events.append("lock")
        yield
        events.append("unlock")

    monkeypatch.setattr(WindowReader, "read", lambda *it: events.append("read") or original(*it))
    source = write_raster(tmp_path / "in.tif", hills(300, 700))
    warp(job(source, run={"chunk_size": 512}), OpenClBackend(opencl.handle, lock))
    assert events == ["read", "lock", "unlock"] * 2


def test_kernels_build_with_no_warning_about_our_code(opencl):
    import pyopencl as cl

    from tilepipe.kernels.opencl.backend import OpenClBackend

    backend = OpenClBackend(opencl.handle, nullcontext)
    for kernel in backend.terrain_kernel(), *(backend.kernels(it)["warp_mesh"] for it in Method):
        log = kernel.program.get_build_info(kernel.context.devices[0], cl.program_build_info.LOG)
        # NVIDIA says this of every kernel, whatever is in it.
        assert not [
            line for line in log.splitlines() if line.strip() and "overriding noinline" not in line
        ]


def under_oclgrind(tmp_path, *words):
    """What Oclgrind found wrong."""
    program = need(shutil.which("oclgrind"), "Oclgrind")
    log = tmp_path / "oclgrind.log"
    options = ["--data-races", "--uniform-writes", "--max-wgsize", "64", "--log", log]
    subprocess.run(
        [program, *options, sys.executable, "-m", "tests.support.tiny_kernels", tmp_path, *words],
        check=True,
        cwd=ROOT,
        env=os.environ | {"PYOPENCL_NO_CACHE": "1"},
    )
    return log.read_text()


@pytest.mark.slow
def test_oclgrind_finds_no_stray_access_and_no_race(tmp_path):
    assert under_oclgrind(tmp_path) == ""


@pytest.mark.parametrize(("fault", "finding"), [("stray", "Invalid write"), ("race", "data race")])
def test_oclgrind_would_find_them(tmp_path, fault, finding):
    assert finding in under_oclgrind(tmp_path, fault)
