"""Inflate one large DEFLATE stream on several cores.

About one block in eight starts on a byte boundary, where its header can be recognized. The stream
is cut at such blocks into segments. A segment may refer back to the 32 KB of output before it (the
window), which is not yet known if the segment is inflated early. So it is inflated against two
synthetic windows: the two results differ exactly at the bytes that came from the window, and
together they encode the offset that each came from.

A cut is only a guess until the segment before it is confirmed to end at a block boundary.
"""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
from isal.igzip_lib import IgzipDecompressor, IsalError
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Segment = Sequence[Bytes]

SEGMENT = 8 << 20  # compressed bytes
MAX_OUT = 30 << 20  # inflated bytes in one buffer; malloc reuses buffers up to this size
_WINDOW = 1 << 15
_SEARCH_STEP, _SEARCH_LIMIT = 1 << 17, 2 << 20
# Match a non-final dynamic Huffman block with over 16 distances and 11 code lengths, as is usual.
_HEAD_MASK, _HEAD = 0x11007, 0x11004
_TRIAL_BYTES = 2048  # bytes that must inflate after a header
_COMPARE_STEP = 1 << 19  # bytes at a time

_OFFSETS = np.arange(_WINDOW)
_LOW = _OFFSETS.astype(np.uint8)
_HIGH = _LOW ^ ((_OFFSETS >> 8) + 1).astype(np.uint8)  # nowhere equal to _LOW
# This maps four 3-bit code lengths to the share of the code space that they use, in 128ths.
_CODE_SPACE = np.array([0, 64, 32, 16, 8, 4, 2, 1], np.uint16)[
    np.arange(4096)[:, None] >> [0, 3, 6, 9] & 7
].sum(axis=1)


def _stored(content: bytes, *, last: bool) -> Bytes:
    """Wrap bytes in an uncompressed DEFLATE block."""
    size = len(content)
    head = bytes([last, *size.to_bytes(2, "little"), *(size ^ 0xFFFF).to_bytes(2, "little")])
    return np.frombuffer(head + content, np.uint8)


# This marker inflates intact only if the data before it ends at a block boundary.
_MARKER = b"tilepipe"
_MARKER_BLOCK, _END_BLOCK = _stored(_MARKER, last=True), _stored(b"", last=True)


class _Draft(NamedTuple):
    """A draft is an inflated segment that still lacks the bytes it copies from the window."""

    data: Bytes
    blanks: list[tuple[NDArray[np.intp], NDArray[np.integer]]]  # offsets in data and in window

    def filled(self, window: bytes) -> Bytes:
        known = np.frombuffer(window, np.uint8)
        for in_data, in_window in self.blanks:
            self.data[in_data] = known.take(in_window)
        return self.data


def inflate(packed: Iterable[bytes], cores: int) -> Iterator[memoryview]:
    """Yield the inflated bytes of a raw DEFLATE stream, using several cores.

    This takes up to twice the CPU time, so use it only on cores that would be idle. It raises
    IsalError for damage that it detects, but the caller must still check the CRC.
    """
    segments, window = _Segments(packed), bytes(_WINDOW)
    ahead: deque[tuple[Segment, Future[_Draft | None] | None]] = deque()
    with ThreadPoolExecutor(cores, "inflate") as pool:
        while True:
            while len(ahead) < cores and (cut := segments.cut()):
                ahead.append((cut, pool.submit(_drafted, cut) if ahead else None))
            if not ahead:
                break
            segment, drafting = ahead[0]
            if drafting:
                data = draft.filled(window) if (draft := drafting.result()) else None
            else:
                data = _inflated(window, segment)
            if data is None and not _ends_a_block(segment):
                break
            ahead.popleft()
            for piece in _streamed(window, [*segment, _END_BLOCK]) if data is None else [data.data]:
                window = (window + piece[-_WINDOW:])[-_WINDOW:]
                yield piece
    yield from _streamed(window, chain(*(segment for segment, _ in ahead), segments.rest()))


class _Segments:
    def __init__(self, packed: Iterable[bytes]) -> None:
        self._blocks = (
            np.frombuffer(block, np.uint8)[start : start + SEGMENT]
            for block in packed
            for start in range(0, len(block), SEGMENT)
        )
        self._held: list[Bytes] = []
        self._has_cuts = True

    def cut(self) -> Segment | None:
        """Return the next segment, or None if only the last is left or a search found no cut."""
        while self._has_cuts and (block := next(self._blocks, None)) is not None:
            if sum(map(len, self._held)) >= SEGMENT // 2:
                if (start := _block_start(block)) is not None:
                    segment, self._held = [*self._held, block[:start]], [block[start:]]
                    return segment
                self._has_cuts = False
            self._held.append(block)
        return None

    def rest(self) -> Iterator[Bytes]:
        return chain(self._held, self._blocks)


def _block_start(packed: Bytes) -> int | None:
    """Return the first offset at which a block seems to start (RFC 1951, 3.2.7), or None."""
    end = min(len(packed) - _TRIAL_BYTES, _SEARCH_LIMIT)
    for first in range(0, end, _SEARCH_STEP):
        words = np.ndarray((end + 2,), "<u8", packed, strides=(1,))  # a word at each byte
        heads = words[first : min(first + _SEARCH_STEP, end)].astype(np.uint32)
        at = np.flatnonzero(heads & _HEAD_MASK == _HEAD) + first
        bits = 3 * ((words[at] >> 13 & 15) + 4)
        lengths = (words[at + 2] >> 1 & (1 << bits) - 1).view(np.int64)
        is_complete = sum(_CODE_SPACE[lengths >> shift & 4095] for shift in range(0, 60, 12)) == 128
        for start in at[is_complete].tolist():
            with suppress(zlib.error):  # stricter with headers than the fast libraries are
                trial = zlib.decompressobj(-15, bytes(_WINDOW))
                if trial.decompress(packed[start : start + _TRIAL_BYTES].data, _WINDOW):
                    return int(start)
    return None


def _inflated(window: bytes, segment: Segment) -> Bytes | None:
    """Inflate a segment, or return None if it is too large or does not end at a block boundary.

    libdeflate is the fastest, but cannot be given a window, so the window is prepended as a stored
    block.
    """
    from imagecodecs import DeflateError, deflate_decode

    stream = np.concatenate([_stored(window, last=False), *segment, _MARKER_BLOCK])
    try:
        out = deflate_decode(stream.data, raw=True, out=np.empty(MAX_OUT, np.uint8).data)  # type: ignore[arg-type]
    except DeflateError:
        return None
    data = np.frombuffer(out, np.uint8)[_WINDOW:]
    return data[: -len(_MARKER)] if data[-len(_MARKER) :].tobytes() == _MARKER else None


def _drafted(segment: Segment) -> _Draft | None:
    """Inflate a segment without knowing its window. Return None where `_inflated` does."""
    if (data := _inflated(_LOW.tobytes(), segment)) is None:
        return None
    draft, done, last_blank = _Draft(data, []), 0, -1
    for piece in _streamed(_HIGH.tobytes(), [*segment, _END_BLOCK], _COMPARE_STEP):
        low, high = data[done : done + len(piece)], np.frombuffer(piece, np.uint8)
        if (at := np.flatnonzero(low != high)).size:
            lows = low[at]
            draft.blanks.append((at + done, (lows ^ high[at]) - np.uint16(1) << 8 | lows))
            last_blank = done + int(at[-1])
        done += len(piece)
        if done - last_blank > _WINDOW:  # back-references can no longer reach a blank
            break
    return draft


def _ends_a_block(segment: Segment) -> bool:
    tail = b""
    with suppress(IsalError):  # type: ignore[arg-type]
        for piece in _streamed(bytes(_WINDOW), [*segment, _MARKER_BLOCK]):
            tail = (tail + piece[-2 * len(_MARKER) :])[-len(_MARKER_BLOCK) :]
        # If the cut is inside a stored block, the marker's own header is output too.
        return tail.endswith(_MARKER) and tail != _MARKER_BLOCK.tobytes()
    return False


def _streamed(window: bytes, packed: Iterable[Bytes], step: int = SEGMENT) -> Iterator[memoryview]:
    decompressor = IgzipDecompressor(zdict=window)
    for part in (each[at : at + step] for each in packed for at in range(0, len(each), step)):
        while not decompressor.eof and (len(part) or not decompressor.needs_input):
            yield memoryview(decompressor.decompress(part.data, 2 * step))
            part = part[:0]
