"""The host side of lzw.cl, which decodes a GeoTIFF's tiles or strips."""

from collections.abc import Sequence
from itertools import accumulate

import imagecodecs
import numpy as np

from tilepipe.kernels.cpu import native
from tilepipe.kernels.lzw import LEAD, SINGLE_BYTES, SPARE, Bytes, Streams, decode_lzw
from tilepipe.kernels.opencl.context import POISON, Context, DeviceBusy

_MIN_BYTES, _MIN_STREAMS = 512 << 10, 4  # with less to do at once, a CPU is as quick
_MAX_BYTES = 128 << 20  # so that a place in bits fits in an int
_PATIENCE = 1e-9  # seconds to wait for the device, for each byte; a CPU needs four times that
_BYTES_PER_CHECKED_BYTE = 64


class LzwDecoder:
    """This decodes many streams in one launch, and checks a sample against the CPU."""

    def __init__(self, context: Context) -> None:
        self._context, self._bytes_until_check = context, 0
        self._random = np.random.default_rng(0)
        self._kernel = context.kernels("lzw.cl", {})["lzw"]
        self._unpredict = context.kernels("lzw.cl", {})["unpredict"]

    def decode(self, pieces: Sequence[bytes], streams: Streams) -> Bytes | None:
        """Do as `Backend.decode` says. Raise DeviceError if a check finds a wrong result."""
        size, most = int(streams[-1, 3]), min(self._context.largest_buffer, _MAX_BYTES)
        is_small = size < _MIN_BYTES or len(streams) < _MIN_STREAMS
        if is_small or max(size, sum(map(len, pieces)) + 2) > most:
            return None
        try:
            packed, out = self._run(pieces, streams, size * _PATIENCE)
        except DeviceBusy:
            return None
        self._bytes_until_check -= size
        if out is not None and self._bytes_until_check < 0:
            stream = streams[self._random.integers(len(streams))].tolist()
            self._bytes_until_check = _BYTES_PER_CHECKED_BYTE * (stream[3] - stream[2])
            self._check(packed, out, *stream)
        return out

    def self_test(self) -> None:
        """Decode noise and long repeats, and raise DeviceError unless they come out right."""
        noise = np.random.default_rng(0).integers(0, 256, 6000, np.uint8)
        plain = [noise.tobytes(), (noise % 3).repeat(noise % 5).tobytes(), bytes(9000)]
        pieces = [bytes(imagecodecs.lzw_encode(each)) for each in plain]
        bits, ends = (np.array([0, *accumulate(map(len, it))]) for it in (pieces, plain))
        streams = np.stack([8 * bits[:-1], 8 * bits[1:], ends[:-1], ends[1:]], axis=1)
        if (out := self._run(pieces, streams)[1]) is None or out.tobytes() != b"".join(plain):
            raise self._context.fault("it decoded a tile wrongly")

    def _run(
        self, pieces: Sequence[bytes], streams: Streams, patience: float | None = None
    ) -> tuple[Bytes, Bytes | None]:
        """Return the pieces end to end, and what they decode to."""
        pool, size = self._context.pool, sum(map(len, pieces))
        packed, out = (pool.empty((it,), np.uint8) for it in (size + 2, int(streams[-1, 3])))
        np.concatenate([np.frombuffer(each, np.uint8) for each in pieces], out=packed[:size])
        filled, table = np.empty(len(streams), np.uint32), streams[:, :4].astype(np.int32)
        with self._context.locked_queue(patience) as queue:
            given = queue.uploaded("source", packed), queue.uploaded("tables", table)
            made = queue.buffer("out", out.size), queue.filled("sizes", len(streams), POISON)
            # Large groups finish each stream soonest, and small ones let more run at once.
            group = queue.group_shape(self._kernel, 1024 if len(streams) < 128 else 256, 1)
            queue.launch(self._kernel, (1, len(streams)), group, *given, *made)
            result = made[0]
            if streams.shape[1] > 4 and (row := int(streams[0, 4])):
                result, group = (
                    queue.buffer("floats", out.size),
                    queue.group_shape(self._unpredict, 128, 1),
                )
                queue.launch(
                    self._unpredict, (1, out.size // row), group, made[0], np.int32(row), result
                )
            queue.download(result, out)
            queue.download(made[1], filled)
        if filled.max() > 1:
            raise self._context.fault("a kernel left a tile undecoded")
        return packed, out if filled.all() else None

    def _check(
        self, packed: Bytes, out: Bytes, bit: int, end_bit: int, at: int, end: int, row: int = 0
    ) -> None:
        data = np.pad(packed[bit // 8 : end_bit // 8], (LEAD, 0))
        right = np.empty(SINGLE_BYTES + end - at + SPARE, np.uint8)
        stream = np.array([[8 * LEAD, 8 * len(data), SINGLE_BYTES, len(right) - SPARE]])
        is_filled = decode_lzw(data, stream, right)
        right = right[SINGLE_BYTES:-SPARE]
        if row:
            native.load("common")["unpredict"](
                right.reshape(-1, row).copy(), right.reshape(-1, row)
            )
        if not is_filled or not np.array_equal(right, out[at:end]):
            raise self._context.fault("it decoded a tile wrongly")
