"""Drivers that are hard to find, and devices that are hard to tell apart, or small."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.hosts import ROOT
from tests.support.jobs import job, warp
from tests.support.rasters import assert_same_bits, hills, write_raster
from tests.support.tools import need
from tilepipe.core.grid import Window
from tilepipe.devices.discover import find_devices
from tilepipe.kernels.levels import Levels

COUNT = "from tilepipe.devices.discover import *; print(len(find_devices('opencl')))"


@pytest.mark.parametrize("host", ["GKE", "named", "one file", "hidden"])
def test_nvidias_driver_is_found_without_an_icd_file_of_its_own(tmp_path, opencl, host):
    """PoCL stands in for it, in the folder that the image searches."""
    maps = Path("/proc/self/maps").read_text().split()
    pocl = Path(need(next((word for word in maps if "/libpocl.so" in word), None), "PoCL"))
    (folder := tmp_path / "usr/local/nvidia/lib64").mkdir(parents=True)
    (driver := folder / "libnvidia-opencl.so.1").symlink_to(pocl)
    for name in pocl.parent.glob("pocl*"):
        (folder / name.name).symlink_to(name)
    (folder / "my.icd").write_text(f"{driver}\n")
    searched = re.search(r"LD_LIBRARY_PATH=/(\S+)", (ROOT / "deploy/Dockerfile").read_text())[1]
    settings = {
        "GKE": {"LD_LIBRARY_PATH": tmp_path / searched},
        "named": {"OCL_ICD_FILENAMES": f"absent.so:{driver}"},
        "one file": {"OCL_ICD_VENDORS": folder / "my.icd"},
        "hidden": {"LD_LIBRARY_PATH": folder, "OCL_ICD_FILENAMES": ""},
    }
    bare = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    environment = bare | {"OCL_ICD_VENDORS": tmp_path} | settings[host]
    count = subprocess.check_output([sys.executable, "-c", COUNT], env=environment, cwd=ROOT)
    assert int(count) == (0 if host == "hidden" else 2)


def test_gpus_that_differ_only_in_their_pci_domain_count_once_each(opencl, monkeypatch):
    import pyopencl as cl

    def gpu():
        return SimpleNamespace(
            name="gfx942",
            type=cl.device_type.GPU,
            extensions="cl_amd_device_attribute_query",
            topology_amd=SimpleNamespace(bus=0, device=0),
        )

    gpus = [gpu(), gpu(), gpu()]
    platform = SimpleNamespace(name="AMD", get_devices=lambda: gpus)
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform, platform])
    found = find_devices("gpu")
    assert [id(each.handle) for each in found] == [id(each) for each in gpus]
    assert len({each.device_id.key for each in found}) == 3


@pytest.fixture
def small_gpu(opencl, monkeypatch):
    """A back end whose driver refuses any buffer over 4 MB, or another limit."""
    import pyopencl as cl

    from tilepipe.kernels.opencl.backend import OpenClBackend

    def make(limit=4_000_000):
        def limited(context, flags, size, buffer=cl.Buffer):
            return buffer(context, flags, size if size <= limit else 1 << 60)

        monkeypatch.setattr(cl, "Buffer", limited)
        monkeypatch.setattr(cl.Device, "max_mem_alloc_size", limit)
        monkeypatch.setattr(cl.Device, "type", cl.device_type.GPU)
        return OpenClBackend(opencl.handle, nullcontext)

    return make


@pytest.mark.parametrize("crs", [3857, 32610])
def test_a_small_gpu_warps_a_larger_chunk_to_the_same_bits(tmp_path, opencl, small_gpu, crs):
    from tilepipe.kernels.opencl.backend import OpenClBackend

    config = job(write_raster(tmp_path / "in.tif", hills(90, 90)), crs=crs, size=[1100, 1000])
    expected, _ = warp(config, OpenClBackend(opencl.handle, nullcontext))
    assert expected.nbytes > 4_000_000
    assert_same_bits(warp(config, small_gpu())[0], expected)


def test_a_small_gpu_leaves_a_larger_chunk_for_the_cpu_to_encode(small_gpu):
    backend = small_gpu(7 << 20)  # the encoder's self-test needs 6
    small, large = (Levels(np.ones((n, n), "f4"), Window(0, 0, n, n), 1) for n in (512, 1024))
    assert backend.encode(small, -9999).tiles[0]
    assert backend.encode(large, -9999) is None


def test_a_source_window_that_no_buffer_can_hold_is_explained(tmp_path, small_gpu):
    from tilepipe.kernels.opencl.context import DeviceError

    config = job(write_raster(tmp_path / "in.tif", hills(1100, 1100)), size=[500, 500])
    with pytest.raises(DeviceError, match="a buffer of 5 MB, and the device allows 4 MB"):
        warp(config, small_gpu())
