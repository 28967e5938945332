"""The CPU back end, which runs anywhere and is the reference for the others."""

import numpy as np

from tilepipe.core.grid import Heights
from tilepipe.kernels.cpu.warp import warp_axes, warp_mesh
from tilepipe.kernels.interface import Device, Launch, Mesh
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.pool import Pool

_pool = Pool()


class CpuBackend:
    device = Device("CPU", "cpu")

    def allocate(self, shape: tuple[int, int]) -> Heights:
        return _pool.empty(shape, np.float32)

    def encode(self, levels: Levels, nodata: float) -> None:
        return None

    def warp(self, launch: Launch) -> None:
        sampling, source, window, pieces, out = launch
        # Pass plain tuples and numbers, whose types numba infers fastest.
        common = source, window[:], int(sampling.method), np.float32(sampling.seam_offset)
        for at, block, part in pieces:
            where = block[:], part[:], out
            if isinstance(at, Mesh):
                warp_mesh(*common, at.shift, at.origins, at.terms, *where)
            else:
                warp_axes(*common, at.columns[:], at.rows[:], *where)
