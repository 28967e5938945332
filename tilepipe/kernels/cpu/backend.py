"""The back end that runs anywhere, and the reference for the others."""

from collections.abc import Sequence

import numpy as np

from tilepipe.core.grid import Heights, Window
from tilepipe.core.methods import Method
from tilepipe.kernels.cpu.warp import wake, warp_axes, warp_mesh
from tilepipe.kernels.interface import Device, Mesh, Piece, Sampling
from tilepipe.kernels.pool import Pool

_pool = Pool()


class CpuBackend:
    device = Device("CPU", "cpu")

    def prepare(self, method: Method) -> None:
        """numba loads each kernel when it is first called, but is itself slow to wake."""
        wake()

    def allocate(self, shape: tuple[int, int]) -> Heights:
        return _pool.empty(shape, np.float32)

    def encoder(self) -> None:
        return None

    def warp(
        self,
        sampling: Sampling,
        source: Heights,
        window: Window,
        pieces: Sequence[Piece],
        out: Heights,
    ) -> None:
        # Plain tuples and numbers: numba works out their types fastest.
        common = source, window[:], int(sampling.method), np.float32(sampling.second_chance)
        for at, block, part in pieces:
            where = block[:], part[:], out
            if isinstance(at, Mesh):
                warp_mesh(*common, at.shift, at.origins, at.terms, *where)
            else:
                warp_axes(*common, at.columns[:], at.rows[:], *where)
