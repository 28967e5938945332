"""The CPU back end, which runs anywhere and is the reference for the others."""

import numpy as np

from tilepipe.core.grid import Heights
from tilepipe.core.methods import Method
from tilepipe.kernels.cpu import native
from tilepipe.kernels.interface import Device, Launch, Mesh, Offsets
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.pool import Pool
from tilepipe.kernels.terrain import TerrainLaunch

_WHOLE_ROWS, _REAL_ROWS = 8, 20  # as in programs/mesh.py
_TAPS, _WIDE_TAPS = 32, 512  # a side; a filter with more is summed one tap at a time
_LINE = 16  # floats in a cache line
_NO_OFFSETS = Offsets(np.empty((0, 0, 2), np.int32), np.empty(0, np.float32), 1)

_pool = Pool()


class CpuBackend:
    device = Device("CPU", "cpu")

    def allocate(self, shape: tuple[int, int]) -> Heights:
        return _pool.empty(shape, np.float32)

    def encode(self, levels: Levels, nodata: float) -> None:
        return None

    def terrain(self, launch: TerrainLaunch) -> None:
        (kernel, gain, light), heights, frames, out = launch
        terms, rises = np.array([gain, *light], np.float32), _working(2, out.shape[1])
        for block, part, shifts, nodes in frames:
            arguments = kernel, terms, heights, block, part, *shifts, nodes, rises, out
            native.load("terrain")["terrain"](*arguments)

    def warp(self, launch: Launch) -> None:
        (method, seam_offset), source, window, pieces, out, is_wide = launch
        scratch = np.empty(window.width, np.float32)
        width = max(piece.part.width for piece in pieces)
        whole, real = _working(_WHOLE_ROWS, width).view(np.int32), _working(_REAL_ROWS, width)
        taps = _WIDE_TAPS if is_wide or method is Method.AVERAGE else _TAPS
        weights = _working(2 * taps, width).reshape(2, taps, -1)
        for at, block, part, offsets in pieces:
            common = (
                source,
                window,
                seam_offset,
                block,
                part,
                out,
                scratch,
                *(offsets or _NO_OFFSETS),
            )
            if isinstance(at, Mesh):
                tables = at.shift, at.origins, at.terms, whole, real, weights
                native.load("mesh", method)["warp"](*common, *tables)
            else:
                columns = (table[part.left - block.left :] for table in at.columns)
                native.load("axes", method)["warp"](*common, *columns, *at.rows)


def _working(rows: int, width: int) -> Heights:
    """Return zeros in rows that each start a cache line.

    A row has an odd number of lines, or all the rows would compete for a few sets of the cache.
    """
    width = (-(-width // _LINE) | 1) * _LINE
    block = np.zeros(rows * width + _LINE, np.float32)
    return block[-block.ctypes.data // 4 % _LINE :][: rows * width].reshape(rows, width)
