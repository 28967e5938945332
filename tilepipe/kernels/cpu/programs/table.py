"""Parse a table of points whose every cell is a plain decimal, and number its coordinates."""

import numpy as np

from tilepipe.kernels.cpu.programs.jit import Bytes1, Doubles1, Longs1, Words1, entry

TAB, NEWLINE, RETURN, SPACE, MINUS, ZERO = b"\t\n\r -0"
MAX_DIGITS = 15  # so many make an exact float64, and one division then rounds it correctly
POWERS = np.array([float(10**power) for power in range(MAX_DIGITS + 1)])


@entry
def parse(text: Bytes1, separator: int, mark: int, width: int, cells: Doubles1) -> int:
    """Put the numbers of lines with `width` cells in `cells`. Return how many, or -1 if not plain.

    `text` ends with the end of a line, and `mark` is its decimal mark. Any run of blanks counts as
    the separator SPACE. `cells` has room for a number for every two bytes.
    """
    at = count = column = 0
    while at < text.size:
        byte = text[np.uintp(at)]
        if byte <= SPACE:
            ends_line = (byte == NEWLINE) | (byte == RETURN)
            is_blank = (separator == SPACE) & ((byte == SPACE) | (byte == TAB))
            if not (is_blank | (ends_line & ((column == 0) | (column == width)))):
                return -1
            at, column = at + 1, column * is_blank
            continue
        is_negative = byte == MINUS
        at += is_negative
        start, number, decimals = at, 0, 0
        while np.uint8(text[np.uintp(at)] - ZERO) < 10:
            number, at = 10 * number + (text[np.uintp(at)] & 15), at + 1
        digits = at - start
        at += text[np.uintp(at)] == mark
        while np.uint8(text[np.uintp(at)] - ZERO) < 10:
            number, at, decimals = 10 * number + (text[np.uintp(at)] & 15), at + 1, decimals + 1
        byte, digits = text[np.uintp(at)], digits + decimals
        column += 1
        if (column < width) & (separator != SPACE):
            is_ended, at = byte == separator, at + 1
        else:
            is_ended = (byte == NEWLINE) | (byte == RETURN) | (byte == SPACE) | (byte == TAB)
        if not is_ended or digits == 0 or digits > MAX_DIGITS or column > width:
            return -1
        value = number / POWERS[np.uintp(decimals)]
        cells[np.uintp(count)], count = -value if is_negative else value, count + 1
    return count


@entry
def factorize(values: Longs1, slots: Words1, distinct: Longs1, codes: Words1) -> int:
    """Give each value its index in `distinct`, and return how many of them there are.

    `slots` is zeroed, and its size is a power of two that is larger than that of `values`.
    """
    count = 0
    for at in range(values.size):
        value = values[at]
        slot = (value ^ value >> 32) * 0x1E3779B97F4A7C15 >> 32 & slots.size - 1
        while slots[slot] and distinct[slots[slot] - 1] != value:
            slot = slot + 1 & slots.size - 1
        if not slots[slot]:
            distinct[count], count = value, count + 1
            slots[slot] = count
        codes[at] = slots[slot] - 1
    return count
