"""The OpenCL back end, and the host side of warp.cl."""

import threading
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tilepipe.core.grid import EMPTY, Heights, Window
from tilepipe.core.methods import MAX_WIDTH, TIE, Method
from tilepipe.kernels.interface import (
    OFFSET_CELL,
    Axes,
    Device,
    Encoded,
    Launch,
    Mesh,
    Offsets,
    Piece,
)
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.context import POISON, Context, DeviceError, Kernels, Lock
from tilepipe.kernels.opencl.deflate import Deflater
from tilepipe.kernels.terrain import FLAT, Frames, Kernel, TerrainLaunch

_PIECE_FIELDS = 18  # as in warp.cl


class OpenClBackend:
    """This back end runs on one OpenCL device. `devices.guard` wraps it in checks."""

    def __init__(self, device: cl.Device, lock: Lock) -> None:
        """Open the device. `lock` excludes its other users, and is held for copies and kernels."""
        self.context = Context(device, lock)
        self.device = Device(self.context.name, "opencl")
        self._deflater: Deflater | None = None
        self._self_test_lock = threading.Lock()

    def kernels(self, method: Method) -> Kernels:
        """Return the kernels of warp.cl, built for `method`."""
        numbers = {each.name: each.value for each in Method} | {"METHOD": method.value}
        numbers["OFFSET_CELL"] = OFFSET_CELL
        lengths = {"RADIUS": method.radius, "TIE": TIE, "MAX_WIDTH": MAX_WIDTH}
        return self.context.kernels("warp.cl", numbers | lengths)

    def prepare(self, method: Method) -> None:
        """Build the kernels for `method` and, on a GPU, self-test the DEFLATE encoder."""
        self.kernels(method)
        self._tested_deflater()

    def allocate(self, shape: tuple[int, int]) -> Heights:
        return self.context.pool.empty(shape, np.float32)

    def encode(self, levels: Levels, nodata: float) -> Encoded | None:
        deflater = self._tested_deflater()
        return deflater.encode(levels, nodata) if deflater and deflater.fits(levels) else None

    def _tested_deflater(self) -> Deflater | None:
        with self._self_test_lock:
            # On a CPU device, a library's DEFLATE does better than deflate.cl.
            if self.context.is_gpu and not self._deflater:
                deflater = Deflater(self.context)
                deflater.self_test()
                self._deflater = deflater
        return self._deflater

    def terrain_kernel(self) -> cl.Kernel:
        numbers = {each.name: each.value for each in Kernel}
        return self.context.kernels("terrain.cl", numbers | {"FLAT": FLAT})["terrain"]

    def terrain(self, launch: TerrainLaunch) -> None:
        (formula, gain, light), heights, frames, out = launch
        if heights.nbytes > self.context.largest_buffer and len(frames) > 1:
            self._terrain_part_by_part(launch)
            return
        kernel, terms = self.terrain_kernel(), np.array([gain, *light], np.float32)
        with self.context.locked_queue() as queue:
            given = queue.uploaded("source", heights), np.int32(out.shape[1])
            result, group = queue.filled("out", out.size, POISON), queue.group_shape(kernel, 32, 4)
            for block, part, shifts, nodes in frames:
                size = part.width, part.height
                boxes = np.array([[*part[:2], *size], [*block[:2], *shifts]], np.int32)
                table = np.int32(nodes.shape[1]), queue.uploaded("frames", nodes)
                arguments = np.int32(formula), terms, *given, *boxes, *table, result
                queue.launch(kernel, size, group, *arguments)
                queue.wait()  # before the next upload, which may replace the buffer
            queue.download(result, out)
        self._confirm_written(out, [Window(0, 0, *out.shape[::-1])])

    def _terrain_part_by_part(self, launch: TerrainLaunch) -> None:
        """Derive from an array that is larger than any buffer that this device allows."""
        for block, part, shifts, nodes in launch.frames:
            alone = Frames(block.relative_to(part), part.relative_to(part), shifts, nodes)
            heights = launch.heights[part.grown(1).slices(EMPTY.grown(1))].copy()
            out = self.allocate(part.shape)
            self.terrain(TerrainLaunch(launch.formula, heights, [alone], out))
            launch.out[part.slices(EMPTY)] = out

    def warp(self, launch: Launch) -> None:
        sampling, source, window, pieces, out, _ = launch
        if out.nbytes > self.context.largest_buffer and out.shape != pieces[0].part.shape:
            self._warp_piece_by_piece(launch)
            return
        kernels = self.kernels(sampling.method)
        launches = list(_tables(pieces))
        extent = np.array([window.left, window.top, window.width, window.height], np.int32)
        scalars = extent, np.float32(sampling.seam_offset), np.int32(out.shape[1])
        parts = [piece.part for piece in pieces]
        size = max(part.width for part in parts), max(part.height for part in parts)
        if (whole := reduce(or_, parts)).pixels == sum(part.pixels for part in parts):
            parts = [whole]

        with self.context.locked_queue() as queue:
            heights = queue.uploaded("source", source)
            result = queue.filled("out", out.size, POISON)
            for name, count, tables in launches:
                arguments = heights, *scalars, queue.uploaded("tables", tables), result
                group = queue.group_shape(kernels[name], 32, 4, 1)
                queue.launch(kernels[name], (*size, count), group, *arguments)
            for part in parts:
                queue.download_part(result, out, part)
        self._confirm_written(out, parts)

    def _confirm_written(self, out: Heights, parts: Sequence[Window]) -> None:
        if any(out.view(np.uint32)[part.slices(EMPTY)].max() == POISON for part in parts):
            raise DeviceError(f"{self.device.name}: a kernel left pixels unwritten.")

    def _warp_piece_by_piece(self, launch: Launch) -> None:
        """Warp into an array that is larger than any buffer that this device allows."""
        for positions, block, part, offsets in launch.pieces:
            alone = Piece(positions, block.relative_to(part), part.relative_to(part), offsets)
            self.warp(launch._replace(pieces=[alone], out=(out := self.allocate(part.shape))))
            launch.out[part.slices(EMPTY)] = out


def _tables(pieces: Sequence[Piece]) -> Iterator[tuple[str, int, NDArray[np.int32]]]:
    """Yield the name, the piece count and the `tables` argument of each kernel that has work."""
    for name, kind in (("warp_mesh", Mesh), ("warp_axes", Axes)):
        chosen = [piece for piece in pieces if isinstance(piece.positions, kind)]
        if not chosen:
            continue
        rows = np.zeros((len(chosen), _PIECE_FIELDS), np.int32)
        words, end = [rows.data], rows.size
        starts: dict[int, int] = {}  # the blocks of a row or a column share an axis
        for row, (positions, block, part, offsets) in zip(rows, chosen, strict=True):
            fields = [*part[:2], part.width, part.height, *part.relative_to(block)[:2]]
            for item in _offset_fields(offsets) + _position_fields(positions):
                if not isinstance(item, int) and id(item) not in starts:
                    starts[id(item)], end = end, end + item.size
                    words.append(item.data)
                fields.append(item if isinstance(item, int) else starts[id(item)])
            row[: len(fields)] = fields
        yield name, len(chosen), np.frombuffer(b"".join(words), np.int32)


def _offset_fields(offsets: Offsets | None) -> list[NDArray[Any] | int]:
    if not offsets:
        return [0] * 4
    gain = int(np.float32(offsets.gain).view(np.int32))
    return [offsets.cells, offsets.nodes, offsets.cells.shape[1], gain]


def _position_fields(positions: Mesh | Axes) -> list[NDArray[Any] | int]:
    """Return a piece's kernel-specific fields. The caller replaces each array with its offset."""
    if isinstance(positions, Mesh):
        return [positions.origins, positions.terms, positions.origins.shape[1], positions.shift]
    columns, rows = positions.columns, positions.rows
    return [*columns, columns.weights.shape[1], *rows, rows.weights.shape[1]]
