"""Read a source's pixels: TIFF's LZW and its predictor for floats, and the rows of a plain file."""

import numpy as np
from numba import types

from tilepipe.kernels.cpu.programs.jit import Bytes1, Bytes2, F, Longs1, Longs2, entry
from tilepipe.kernels.cpu.programs.simd import (
    COPIED,
    add_up_bytes,
    copy_bytes,
    floats_at,
    load_word,
    swap_bytes,
)

CLEAR, FIRST_STRING = 256, 258  # between them is the code that ends a stream
LENGTH = (1 << 16) - 1  # in a string's entry; above it is where the string first stands in `out`
BIT, END_BIT, AT, END_AT = range(4)  # the columns of `streams`

_pread = types.ExternalFunction("pread", types.int64(types.int32, *[types.int64] * 3))


@entry
def lzw(packed: Bytes1, streams: Longs2, out: Bytes1, strings: Longs1) -> int:
    """Decode streams until each has filled its range of `out`, and return how many did.

    A string is copied from where it first stood in `out`, whose first 256 bytes are kept for single
    ones. Each stream follows 8 bytes of `packed`, and `out` has as many bytes to spare as `strings`
    has entries, and COPIED more. Each stream's BIT and AT are moved past the last CLEAR.
    """
    for code in range(CLEAR):
        out[code], strings[code] = code, code << 16 | 1
    for number in range(streams.shape[0]):
        bit, end_bit = streams[number, BIT], streams[number, END_BIT]
        at, end = streams[number, AT], streams[number, END_AT]
        known, width = FIRST_STRING, 9
        while at < end:
            limit = 1 << width if width < 12 else strings.size
            if (known == limit) | (bit + width > end_bit):
                return number
            codes = (end_bit - bit) // width
            limit, code = known + codes if known + codes < limit else limit, 0
            # The width is fixed in this loop, so the next code can be read before this one is done.
            while (known < limit) & (at < end):
                bit += width
                word = swap_bytes(load_word(packed, (bit + 7 >> 3) - 8))
                code = word >> (-bit & 7) & (1 << width) - 1
                if (code >= known) | (code >> 1 == CLEAR >> 1):
                    if code != CLEAR:
                        return number
                    break
                start, length = strings[np.uintp(code)] >> 16, strings[np.uintp(code)] & LENGTH
                copy_bytes(out, at, out, start)
                if (length > COPIED) | (code == known - 1):
                    done = COPIED
                    while done < length:
                        copy_bytes(out, at + done, out, start + done)
                        done += COPIED
                    # The newest string ends in its own first byte, which was not there to copy.
                    out[np.uintp(at + length - 1)] = out[np.uintp(start + length - 1)]
                strings[np.uintp(known)] = at << 16 | length + 1
                at, known = at + length, known + 1
            if code == CLEAR:
                streams[number, BIT], streams[number, AT] = bit, at
                known, width = FIRST_STRING, 9
            elif (known == 1 << width) & (width < 12):
                width += 1
    return len(streams)


@entry
def unpredict(rows: Bytes2, planes: Bytes1) -> None:
    """Undo predictor 3 in place for rows of float32. `planes` has room for one row."""
    size = planes.size
    for row in range(len(rows)):
        total, into = np.uint8(0), rows[row]
        for at in range(size):
            planes[at] = into[at]
        for step in range(size // COPIED):
            total = add_up_bytes(planes, step * COPIED, total)
        for at in range(size - size % COPIED, size):
            planes[at] = total = np.uint8(total + planes[at])
        for i in range(size // 4):
            for byte in range(4):
                into[4 * i + byte] = planes[np.uintp((3 - byte) * (size // 4) + i)]


@entry
def read_rows(descriptor: int, offsets: Longs1, size: int, address: int, stride: int) -> int:
    """Read `size` bytes at each offset into rows of memory, and return how many came whole."""
    for row in range(offsets.size):
        if _pread(descriptor, address + row * stride, size, offsets[row]) != size:  # type: ignore[call-overload]
            return row
    return offsets.size


@entry
def void_nodata(
    address: int, stride: int, rows: int, cols: int, nodata: float, low: float, high: float
) -> int:
    """Set floats that equal `nodata` to NaN, and return 0 if all others lie between the limits."""
    others = np.int32(0)
    for row in range(rows):
        heights = floats_at(address + row * stride)
        for i in range(cols):
            z = F(np.nan) if heights[i] == F(nodata) else heights[i]
            heights[i], others = z, np.int32(others | (z <= F(low)) | (z >= F(high)))
    return others  # type: ignore[return-value]
