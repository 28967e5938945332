"""Encode terrain tiles as lossless WebP (RFC 9649).

libwebp spends most of its time searching for repeats and transforms, which took nine tenths of a
job. Terrain needs only one predictor for the tile, runs, a colour cache and Huffman codes.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.formats.pmtiles.colours import Colours
from tilepipe.kernels.cpu.jit import inlined, kernel

Integers = NDArray[np.int64]
Fields = list[tuple[int, int]]  # values, and their widths in bits

_SELECT, _GRADIENT = 11, 12  # the format's numbers for these predictors
_SAMPLED_ROWS = 16  # one row in this many is sampled to choose the predictor
_CACHE_BITS = 10
# The first alphabet holds greens, then the lengths of runs, then places in the cache.
_FIRST_RUN, _FIRST_CACHED = 256, 280
_SYMBOLS = _FIRST_CACHED + (1 << _CACHE_BITS)
_SHORTEST_RUN, _LONGEST_RUN = 8, 4096
_LONGEST_CODE = 15
_PIXEL_TO_THE_LEFT = 1  # as a distance symbol
_LENGTH_ORDER = (17, 18, 0, 1, 2, 3, 4, 5, 16, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
_REVERSED_NIBBLES = np.array([int(f"{n:04b}"[::-1], 2) for n in range(16)])


class _Codes(NamedTuple):
    """These are the Huffman codes, indexed by alphabet (green, red, blue) and by symbol."""

    bits: Integers
    lengths: Integers


def lossless_webp(colours: Colours) -> bytes:
    height, width = colours.shape
    predictor = min((_SELECT, _GRADIENT), key=lambda each: _cost(colours, each))
    tokens, counts = _tokenise(_residuals(colours, predictor, 1))

    fields: Fields = [(0x2F, 8), (width - 1, 14), (height - 1, 14), (0, 4)]  # opaque, version 0
    fields += [(1, 1), (0, 2), (7, 3), (0, 1)]  # a predictor for each block of 512, uncached
    for symbol in (predictor, 0, 0, 0, 0):  # the same for all blocks
        fields += _trivial_code(symbol)
    fields += [(0, 1), (1, 1), (_CACHE_BITS, 4), (0, 1)]  # no more transforms; one set of codes
    codes = _Codes(np.zeros_like(counts), np.zeros_like(counts))
    for alphabet, size in enumerate((_SYMBOLS, 256, 256)):
        fields += _huffman_code(counts[alphabet, :size], *(each[alphabet, :size] for each in codes))
    fields += _trivial_code(0) + _trivial_code(_PIXEL_TO_THE_LEFT)  # alpha, and distance

    stream = _pack(np.array(fields), tokens, *codes).tobytes()
    chunk = b"VP8L" + struct.pack("<I", len(stream)) + stream + bytes(len(stream) % 2)
    return b"RIFF" + struct.pack("<I", 4 + len(chunk)) + b"WEBP" + chunk


def _cost(colours: Colours, predictor: int) -> float:
    """Estimate the bits that a sample of the rows would take with this predictor."""
    _, counts = _tokenise(_residuals(colours, predictor, _SAMPLED_ROWS))
    rarity = counts.sum(axis=1, keepdims=True) / np.maximum(counts, 1)
    return float((counts * np.log2(np.maximum(rarity, 1))).sum())


def _trivial_code(symbol: int) -> Fields:
    """Return the fields of a Huffman code that has only one symbol, which then takes no bits."""
    return [(1, 1), (0, 1), (1, 1), (symbol, 8)]


def _huffman_code(counts: Integers, bits: Integers, lengths: Integers) -> Fields:
    """Build a Huffman code in `bits` and `lengths`, and return the fields that describe it."""
    used = np.flatnonzero(counts)
    if len(used) == 1:  # it comes from the first pixel, so it is a literal and fits 8 bits
        return _trivial_code(int(used[0]))
    rarest_first = used[np.argsort(counts[used], kind="stable")]
    floor = 1
    while (depths := _depths(np.maximum(counts[rarest_first], floor))).max() > _LONGEST_CODE:
        floor *= 2
    lengths[rarest_first] = depths
    _assign_bits(lengths, bits)
    # Lengths are themselves coded: here all in four bits, without the symbols for repeats.
    fields = [(0, 1), (len(_LENGTH_ORDER) - 4, 4)]
    fields += [(4 * (length <= _LONGEST_CODE), 3) for length in _LENGTH_ORDER]
    nibbles = _REVERSED_NIBBLES[lengths].reshape(-1, 8) << np.arange(0, 32, 4)
    return [*fields, (0, 1), *((word, 32) for word in nibbles.sum(axis=1).tolist())]


@kernel
def _depths(weights: Integers) -> Integers:
    """Return the depth of each leaf in a Huffman tree, for weights in ascending order."""
    leaves = weights.size
    sums, parents = np.zeros(2 * leaves - 1, np.int64), np.zeros(2 * leaves - 1, np.int64)
    leaf, branch = 0, leaves
    for node in range(leaves, 2 * leaves - 1):
        for _ in range(2):
            if leaf < leaves and (branch == node or weights[leaf] <= sums[branch]):
                sums[node] += weights[leaf]
                parents[leaf] = node
                leaf += 1
            else:
                sums[node] += sums[branch]
                parents[branch] = node
                branch += 1
    depths = np.zeros(2 * leaves - 1, np.int64)
    for node in range(2 * leaves - 3, -1, -1):
        depths[node] = depths[parents[node]] + 1
    return depths[:leaves]


@kernel
def _assign_bits(lengths: Integers, bits: Integers) -> None:
    """Fill `bits` with canonical Huffman codes, reversed because the stream is LSB first."""
    code = 0
    for length in range(1, _LONGEST_CODE + 1):
        for symbol in range(lengths.size):
            if lengths[symbol] == length:
                for place in range(length):
                    bits[symbol] |= (code >> place & 1) << (length - 1 - place)
                code += 1
        code *= 2


@kernel
def _residuals(colours: Colours, predictor: int, every: int) -> NDArray[np.uint32]:
    """Return the prediction residuals of one row in `every`, as a flat array."""
    height, width = colours.shape
    out = np.empty(height // every * width, np.uint32)
    for number in range(height // every):
        row = (number + 1) * every - 1
        here, above, into = colours[row], colours[row - 1], out[number * width :]
        into[0] = _minus(here[0], above[0] if row else 0)
        if row == 0:
            for col in range(width - 1):
                into[col + 1] = _minus(here[col + 1], here[col])
        elif predictor == _SELECT:
            for col in range(width - 1):
                left, top, corner = here[col], above[col + 1], above[col]
                nearer = left if _distance(top, corner) < _distance(left, corner) else top
                into[col + 1] = _minus(here[col + 1], nearer)
        else:
            for col in range(width - 1):
                guess = _gradient(here[col], above[col + 1], above[col])
                into[col + 1] = _minus(here[col + 1], guess)
    return out


@inlined
def _minus(one: int, other: int) -> int:
    """Subtract two colours channel by channel, modulo 256."""
    outer = (one | 0xFF00FF00) - (other & 0xFF00FF)
    return outer & 0xFF00FF | ((one | 0xFF0000) - (other & 0xFF00)) & 0xFF00


@inlined
def _distance(one: int, other: int) -> int:
    total = 0
    for shift in range(0, 24, 8):
        total += abs((one >> shift & 255) - (other >> shift & 255))
    return total


@inlined
def _gradient(left: int, top: int, corner: int) -> int:
    guess = 0
    for shift in range(0, 24, 8):
        channel = (left >> shift & 255) + (top >> shift & 255) - (corner >> shift & 255)
        guess |= min(max(channel, 0), 255) << shift
    return guess


@kernel
def _tokenise(residuals: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], Integers]:
    """Return the tokens for these residuals, and how often each symbol is used.

    A token's upper 16 bits are a symbol of the first alphabet. Its lower 16 bits hold red and blue
    if that symbol is a green, or the extra bits of the length if it is a run.
    """
    tokens, counts = np.empty(residuals.size, np.uint32), np.zeros((3, _SYMBOLS), np.int64)
    cache = np.zeros(1 << _CACHE_BITS, np.int64)  # pixel + 1, so that 0 means empty
    at = made = 0
    previous = -1
    while at < residuals.size:
        pixel, run = int(residuals[at]), 0
        while run < min(_LONGEST_RUN, residuals.size - at) and residuals[at + run] == previous:
            run += 1
        place = (pixel * 0x1E35A7BD & 0xFFFFFFFF) >> 32 - _CACHE_BITS
        if run >= _SHORTEST_RUN:
            extra = 0
            while (run - 1) >> extra > 3:
                extra += 1
            symbol, rest = _FIRST_RUN + 2 * extra + (run - 1 >> extra), run - 1 & (1 << extra) - 1
            at += run - 1
        elif cache[place] == pixel + 1:
            symbol, rest = _FIRST_CACHED + place, 0
        else:
            symbol, rest = pixel >> 8 & 255, pixel >> 8 & 0xFF00 | pixel & 255
            counts[1, rest >> 8] += 1
            counts[2, rest & 255] += 1
        counts[0, symbol] += 1
        tokens[made], cache[place], previous = symbol << 16 | rest, pixel + 1, pixel
        at, made = at + 1, made + 1
    return tokens[:made], counts


@kernel
def _pack(
    fields: Integers, tokens: NDArray[np.uint32], bits: Integers, lengths: Integers
) -> NDArray[np.uint8]:
    """Return the bit stream: the header's `fields`, then the Huffman-coded `tokens`."""
    out = np.empty(6 * (len(fields) + tokens.size) + 8, np.uint8)
    size = pending = n_bits = 0
    for at in range(-len(fields), tokens.size):
        if at < 0:
            value, width = fields[at, 0], fields[at, 1]
        else:
            symbol, rest = tokens[at] >> 16, tokens[at] & 0xFFFF
            value, width = bits[0, symbol], lengths[0, symbol]
            if symbol < _FIRST_RUN:
                red, blue = rest >> 8, rest & 255
                value |= (bits[1, red] | bits[2, blue] << lengths[1, red]) << width
                width += lengths[1, red] + lengths[2, blue]
            elif symbol < _FIRST_CACHED:
                value |= rest << width
                width += (symbol - _FIRST_RUN) // 2 - 1
        pending |= value << n_bits
        n_bits += width
        ahead = out[size:]
        for place in range(8):  # all eight, used or not, so that this is one store
            ahead[place] = pending >> 8 * place
        size, pending, n_bits = size + (n_bits >> 3), pending >> (n_bits & ~7), n_bits & 7
    return out[: size + (n_bits > 0)]
