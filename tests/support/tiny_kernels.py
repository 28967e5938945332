"""Run every kernel on inputs small enough for Oclgrind: FOLDER [a fault to plant instead]."""

import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyopencl as cl

from tests.support.jobs import job, warp
from tests.support.oracle import METHODS
from tests.support.rasters import hills, write_raster
from tilepipe.core.grid import Window
from tilepipe.devices.terrain_checks import terrain_self_test
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.backend import OpenClBackend
from tilepipe.kernels.opencl.deflate import Deflater

FAULTS = {"stray": "out[get_global_id(0) + 1] = 1;", "race": "out[0] = get_global_id(0);"}


def plant(device, fault):
    context = cl.Context([device])
    program = cl.Program(context, f"__kernel void faulty(__global int *out) {{ {fault} }}").build()
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
    program.faulty(cl.CommandQueue(context), (4,), None, buffer).wait()


def exercise(device, folder):
    heights = hills(14, 17)
    heights[5:7, 6:9] = np.nan
    source = write_raster(folder / "tiny.tif", heights)
    for method in METHODS:
        backend = OpenClBackend(device, nullcontext)
        for crs, resolution in ((3857, 130), (3857, 400), (3413, 110), (3413, 350)):
            backend.context.buffers.clear()  # a roomy buffer would hide a stray access
            config = job(source, crs=crs, resolution=resolution, resampling=method)
            np.testing.assert_allclose(warp(config, backend)[0], warp(config)[0], atol=0.05)
    backend.context.buffers.clear()
    assert terrain_self_test(backend) is None
    backend.context.buffers.clear()
    deflater = Deflater(backend.context, side=16)
    deflater.self_test()
    assert all(deflater.encode(Levels(heights, Window(1, 0, 18, 14), 2), np.nan).tiles)


if __name__ == "__main__":
    [oclgrind] = [p for p in cl.get_platforms() if p.name == "Oclgrind"]
    if sys.argv[2:]:
        plant(oclgrind.get_devices()[0], FAULTS[sys.argv[2]])
    else:
        exercise(oclgrind.get_devices()[0], Path(sys.argv[1]))
