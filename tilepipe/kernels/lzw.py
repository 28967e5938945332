"""Describe streams of TIFF's LZW, and decode them on the CPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.kernels.cpu import native

Bytes = NDArray[np.uint8]
Streams = NDArray[np.int64]  # [stream, first bit | end bit | first byte out | end byte out]

# The CPU's kernel needs this room before its input, and before and after its output.
LEAD, SINGLE_BYTES, SPARE = 8, 256, 5120 + 16
_STRINGS = 5120


class Decoder(NamedTuple):
    """A decoder is a device that may decode streams in the CPU's place."""

    key: str  # what it decoded must serve only chunks that are redone if it proves faulty
    decode: Callable[[Sequence[bytes], Streams], Bytes | None]  # as `Backend.decode`


def decode_lzw(packed: Bytes, streams: Streams, out: Bytes) -> int:
    """Decode streams until each has filled its range of `out`, and return how many did."""
    return native.load("common")["lzw"](packed, streams, out, np.empty(_STRINGS, np.int64))
