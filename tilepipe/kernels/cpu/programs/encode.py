"""Round heights, apply TIFF's predictor to floats, and compress a tile whose low bytes are noise.

After the predictor, a row is four planes of bytes. In resampled terrain the last two are usually
random, and searching them for repeats takes most of a library's time. `deflate` stores those, and
gives the first two a Huffman block in each row (RFC 1951), with literals and runs of zeros.
A tile of bytes, such as a hillshade, has few repeats either, and is coded whole in the same way.
"""

import numpy as np

from tilepipe.kernels.cpu.programs.huffman import build_code, put
from tilepipe.kernels.cpu.programs.jit import Bytes1, Bytes2, Ints2, Longs2, entry, inlined
from tilepipe.kernels.cpu.programs.simd import COPIED, copy_bytes, floats_at, load_word

END, SYMBOLS, DISTANCES, REPEAT = 256, 286, 2, 16
LONGEST = 14  # bits in a code, so that four can be written at once
SAMPLED_ROWS = 8  # the code is made for one row in this many
MAX_RUN = 32  # words of eight zeros
LENGTH_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
COUNTS, CODES, TOKENS, LENGTH_COUNTS, LENGTH_CODES, TREE = range(6)  # the rows of `work`


def _run_token(words: int) -> tuple[int, int, int]:
    """Return a run's symbol, its extra bits, and their number with one more for the distance."""
    over = max(8 * words - 3, 0)
    extra = max(over.bit_length() - 3, 0)
    return 257 + 4 * extra + (over >> extra), over & (1 << extra) - 1, extra + 1


RUNS = np.array([_run_token(words) for words in range(MAX_RUN + 1)])


@entry
def round_whole(
    address: int,
    stride: int,
    rows: int,
    cols: int,
    scale: float,
    offset: float,
    low: float,
    high: float,
    nodata: float,
) -> None:
    """Scale floats and round them half up, to between the limits and never to `nodata`."""
    beside = nodata + 1 if nodata == low else nodata - 1
    for row in range(rows):
        heights = floats_at(address + row * stride)
        for i in range(cols):
            whole = np.floor((np.float64(heights[i]) - offset) / scale + 0.5)
            whole = low if whole < low else high if whole > high else whole
            heights[i] = beside if whole == nodata else whole


@entry
def predict(tile: Ints2, nodata: int, planes: Bytes1, predicted: Bytes2) -> None:
    """Apply predictor 3 to the bits of floats, with the bits `nodata` in the place of NaN.

    `planes` is zeroed, and one byte longer than a row.
    """
    rows, width = tile.shape
    for row in range(rows):
        for i in range(width):
            is_nan = np.int32(tile[row, i] & 0x7FFFFFFF) > np.int32(0x7F800000)
            bits = np.int32(nodata) if is_nan else tile[row, i]
            for plane in range(4):
                planes[np.uintp(plane * width + i + 1)] = bits >> 24 - 8 * plane
        for i in range(4 * width):
            predicted[row, i] = planes[i + 1] - planes[i]


@inlined
def _run_at(predicted: Bytes2, at: int, start: int, end: int) -> int:
    """Return how many words from `at` on only repeat a zero that comes before them."""
    words = 0
    if at > start and load_word(predicted, at - 1) == 0:
        while (words < MAX_RUN) & (at + 8 * words < end):
            if load_word(predicted, at + 8 * words):
                break
            words += 1
    return words


@entry
def deflate(predicted: Bytes2, coded: int, out: Bytes1, work: Longs2) -> int:
    """Write a raw DEFLATE stream, and return its size.

    The first `coded` bytes of each row are coded, and the rest stored. Both are multiples of 16.
    `out` has room for twice the input. `work` is zeroed, with 8 rows of twice SYMBOLS.
    """
    (rows, width), stored = predicted.shape, predicted.shape[1] - coded
    counts, codes, tokens = work[COUNTS][:SYMBOLS], work[CODES], work[TOKENS]
    for sampled in range(rows // SAMPLED_ROWS):
        at = start = sampled * SAMPLED_ROWS * width
        while at < start + coded:
            run, word = _run_at(predicted, at, start, start + coded), load_word(predicted, at)
            counts[RUNS[run, 0]] += run > 0
            for byte in range(8 * (run == 0)):
                counts[word >> 8 * byte & 255] += 1
            at += 8 * (run + (run == 0))
        counts[END] += 1
    # Every symbol gets a code, since the other rows may hold any. Equal lengths are quick to list.
    least = 1 + (rows * coded // SAMPLED_ROWS >> 13)
    for symbol in range(SYMBOLS):
        counts[symbol] = counts[symbol] if counts[symbol] > least else least
    build_code(counts, LONGEST, codes, work[TREE:])
    codes[SYMBOLS] = codes[SYMBOLS + 1] = 1  # two distances, so that their code is complete

    listed = symbol = 0
    while symbol < SYMBOLS + DISTANCES:
        run = 0
        while (symbol > 0) & (run < 6) & (symbol + run < SYMBOLS):
            if (codes[symbol + run] ^ codes[symbol - 1]) & 255:
                break
            run += 1
        tokens[listed] = REPEAT | run - 3 << 8 if run >= 3 else codes[symbol] & 255
        work[LENGTH_COUNTS, tokens[listed] & 255] += 1
        listed, symbol = listed + 1, symbol + (run if run >= 3 else 1)
    length_codes = work[LENGTH_CODES]
    build_code(work[LENGTH_COUNTS][:19], 7, length_codes, work[TREE:])

    # The first row's block header is copied to the others, which also start on a whole byte.
    pen = put(out, (0, 0), 4 | SYMBOLS - 257 << 3 | 1 << 8 | 15 << 13, 17)
    for at in range(19 + listed):
        if at < 19:
            bits, length = length_codes[LENGTH_ORDER[at]] & 255, 3
        else:
            code, extra = length_codes[tokens[at - 19] & 255], tokens[at - 19] >> 8
            bits = code >> 8 | extra << (code & 255)
            length = (code & 255) + 2 * (tokens[at - 19] & 255 == REPEAT)
        pen = put(out, pen, bits, length)
    header, size = pen, 0

    for row in range(rows):
        for byte in range((header[0] >> 3) * (row > 0)):
            out[size + byte] = out[byte]
        pen, start = (8 * size + header[0], header[1]), row * width
        at = start
        while at < start + coded:
            run = _run_at(predicted, at, start, start + coded)
            if run:
                code = codes[RUNS[run, 0]]
                bits, length = code >> 8 | RUNS[run, 1] << (code & 255), code & 255
                pen, at = put(out, pen, bits, length + RUNS[run, 2]), at + 8 * run
                continue
            word = load_word(predicted, at)
            for part in range(2):
                bits = length = 0
                for byte in range(4):
                    code = codes[word >> 32 * part + 8 * byte & 255]
                    bits, length = bits | code >> 8 << length, length + (code & 255)
                pen = put(out, pen, bits, length)
            at += 8
        length = codes[END] & 255
        bits = codes[END] >> 8 | (row == rows - 1) << length  # and then a stored block begins
        length += 3 + (-pen[0] - length - 3 & 7)
        pen = put(out, pen, bits | (stored | (stored ^ 0xFFFF) << 16) << length, length + 32)
        for step in range(stored // COPIED):
            copy_bytes(out, (pen[0] >> 3) + step * COPIED, predicted, at + step * COPIED)
        size = (pen[0] >> 3) + stored
    return size
