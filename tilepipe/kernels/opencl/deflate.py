"""Make overviews and encode COG tiles on a GPU, as the host side of halve.cl and deflate.cl.

Heights are uploaded, and only the encoded tiles and the coarsest level are downloaded.
"""

import itertools
import struct
from functools import partial

import numpy as np
import pyopencl as cl
from isal import isal_zlib

from tilepipe.core.grid import Heights, Window
from tilepipe.kernels.interface import Encoded, EncodedTile
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.context import POISON, Context, DeviceError, Kernels, LockedQueue
from tilepipe.kernels.pixels import cut_tile, predict_floats
from tilepipe.kernels.quantize import avoid_nodata, nodata_band

_TABLE_FIELDS, _STRIP_FIELDS = 2 * 316 + 2, 3  # as in deflate.cl
_BANDS = 8  # of rows in a tile, which are searched for matches at once
_HEADER_BYTES = 256
_TILES_PER_CHECK = 64  # a check costs what encoding that tile on the CPU would
_CHECKED_SIDE = 32  # pixels a side


class Deflater:
    """A deflater encodes tiles of `side` pixels a side, and checks a sample against the CPU."""

    def __init__(self, context: Context, side: int = 512) -> None:
        self.side = side
        self._context = context
        # Huffman codes for 286 symbols average under 9 bits, so 10 for each byte is ample.
        self._tile_bytes = 4 * side * side * 10 // 8 + _HEADER_BYTES
        self._tiles_until_check = 0
        self._random = np.random.default_rng(0)

    def kernels(self) -> Kernels:
        halving = self._context.kernels("halve.cl", {})
        return halving | self._context.kernels("deflate.cl", {"SIDE": self.side, "BANDS": _BANDS})

    def fits(self, levels: Levels) -> bool:
        """Return whether the device allows the largest buffer needed, that of the matches."""
        return len(levels.squares(self.side)) * 8 * self.side**2 <= self._context.largest_buffer

    def encode(self, levels: Levels, nodata: float) -> Encoded:
        """Encode every tile of `levels`. Raise DeviceError if a check finds a wrong result."""
        encoded, present = self._run(levels, nodata), []
        if encoded.coarsest.view(np.uint32).max() == POISON:
            raise self._fault("a kernel left an overview unwritten")
        for place, data in zip(levels.squares(self.side), encoded.tiles, strict=True):
            if data is None:  # always checked, since a reader would take a lost tile for a void
                if not np.isnan(np.fmax.reduce(levels.subset(*place).heights, axis=None)):
                    self._check_tile(levels, *place, None, nodata)
            elif data[:4] != struct.pack("<I", len(data) - 8) or data[-8:-4] != data[-4:]:
                raise self._fault("a kernel left a tile unwritten")
            else:
                present.append((*place, data))
        self._tiles_until_check -= len(present)
        if present and self._tiles_until_check < 0:
            self._tiles_until_check = _TILES_PER_CHECK
            self._check_tile(levels, *present[self._random.integers(len(present))], nodata)
            patches = list(levels.at(levels.tiled).squares(_CHECKED_SIDE))
            patch = patches[self._random.integers(len(patches))]
            self._check_coarsest(levels, patch, encoded.coarsest, nodata)
        return encoded

    def self_test(self) -> None:
        """Encode runs, noise, voids and edges, and raise DeviceError if the CPU disagrees."""
        side = self.side
        heights = np.random.default_rng(0).normal(500, 100, (side // 2, side)).astype(np.float32)
        heights[::3], heights[::5, 9:], heights[1::4, 2::3] = 12.5, np.nan, np.nan
        heights[:, -3:] = np.nan  # so the second tile is wholly void
        levels = Levels(heights, Window(0, 0, side, side // 2).moved(3, 1), 2)
        encoded = self._run(levels, -9999)
        for place, data in zip(levels.squares(side), encoded.tiles, strict=True):
            self._check_tile(levels, *place, data, -9999)
        self._check_coarsest(levels, levels.at(levels.tiled), encoded.coarsest, -9999)

    def _run(self, levels: Levels, nodata: float) -> Encoded:
        kernels, strips = self.kernels(), 4 * self.side
        windows = [levels.at(level) for level in range(levels.tiled + 1)]
        *starts, pixels = itertools.accumulate((each.pixels for each in windows), initial=0)
        arrays = [(start, *each.shape[::-1]) for start, each in zip(starts, windows, strict=True)]
        table = [
            (*arrays[n], *at.relative_to(windows[n])[:2]) for n, at in levels.squares(self.side)
        ]
        count, coarsest = len(table), self._context.pool.empty(windows[-1].shape, np.float32)
        sizes = self._context.pool.empty((count,), np.uint32)
        capacity = count * self._tile_bytes // 4
        blob = self._context.pool.empty((4 * capacity,), np.uint8)

        with self._context.locked_queue() as queue:

            def launch(
                name: str, *arguments: object, items: int = 0, groups: int = 0, width: int = 64
            ) -> None:
                group = queue.group_shape(kernels[name], min(width, self.side), 1)
                queue.launch(kernels[name], (items or groups * group[0], count), group, *arguments)

            heights = queue.filled("source", pixels, POISON)
            source = heights, queue.uploaded("tiles", np.array(table, np.int32)), _bits(nodata)
            queue.uploaded("source", levels.heights)
            for level, window in enumerate(windows[:-1]):
                fine, coarse = arrays[level : level + 2]
                _halve(queue, kernels["halve"], heights, window, fine, coarse, nodata)
            tables = queue.filled("tables", count * _TABLE_FIELDS, 0)
            predicted = queue.buffer("bytes", count * strips * self.side)
            matched = predicted, queue.filled("distances", count * strips * self.side // 2, 0)
            records = queue.buffer("strips", 4 * count * strips * _STRIP_FIELDS)
            measured, out = queue.filled("sizes", count, POISON), queue.filled("out", capacity, 0)
            launch("predict", *source, predicted, tables, items=_BANDS * self.side)
            launch("find_matches", *matched, groups=4 * _BANDS, width=256)
            launch("count_strips", *matched, tables, items=strips)
            launch("make_codes", tables, groups=2)
            launch("measure_strips", *matched, tables, records, items=strips)
            launch("lay_out", tables, records, measured, groups=1)
            written = measured, out, np.uint32(capacity)
            launch("write_strips", *matched, tables, records, *written, items=strips)
            queue.download(heights, coarsest, 4 * starts[-1])
            queue.download(measured, sizes)
            queue.wait()
            edges = list(itertools.accumulate(sizes.tolist(), initial=0))
            if edges[-1] > blob.size:
                raise self._fault("a kernel left tiles unmeasured")
            queue.download(out, blob[: edges[-1]])
        return Encoded([blob.data[a:b] or None for a, b in itertools.pairwise(edges)], coarsest)

    def _check_tile(
        self, levels: Levels, level: int, square: Window, data: EncodedTile, nodata: float
    ) -> None:
        heights, window = _cpu_level(levels, level, square, nodata)
        tile, any_valid = cut_tile(heights, *square.relative_to(window)[:2], self.side)
        right = any_valid == bool(data)
        if right and data:
            tile[np.isnan(tile)] = nodata
            try:
                predicted = np.frombuffer(isal_zlib.decompress(data[4:-4]), np.uint8)
                right = np.array_equal(predicted, predict_floats(tile.view(np.uint32)).ravel())
            except isal_zlib.error:  # type: ignore[misc]
                right = False
        if not right:
            raise self._fault("it encoded a tile wrongly")

    def _check_coarsest(
        self, levels: Levels, patch: Window, coarsest: Heights, nodata: float
    ) -> None:
        heights, window = _cpu_level(levels, levels.tiled, patch, nodata)
        given = coarsest[window.slices(levels.at(levels.tiled))]
        if not np.array_equal(given, heights, equal_nan=True):
            raise self._fault("it made an overview wrongly")

    def _fault(self, what: str) -> DeviceError:
        return DeviceError(f"{self._context.name}: {what}.")


def _halve(
    queue: LockedQueue,
    kernel: cl.Kernel,
    levels: cl.Buffer,
    window: Window,
    fine: tuple[int, ...],
    coarse: tuple[int, ...],
    nodata: float,
) -> None:
    corner = -(window.left % 2), -(window.top % 2)
    places = (np.array(each, np.int32) for each in ((*fine, 0), corner, (*coarse, 0)))
    limits = np.array(nodata_band(nodata) or (0, 0), np.float32)
    queue.launch(kernel, coarse[1:], queue.group_shape(kernel, 32, 4), levels, *places, limits)


def _cpu_level(levels: Levels, level: int, part: Window, nodata: float) -> tuple[Heights, Window]:
    """Compute `part` of a level on the CPU, and return its heights and their window."""
    subset = levels.subset(level, part)
    *_, heights = subset.arrays(partial(avoid_nodata, nodata))
    return heights, subset.at(level)


def _bits(nodata: float) -> np.uint32:
    return np.float32(nodata).view(np.uint32)
