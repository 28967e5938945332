"""Count and sum the valid heights of squares, and find the lowest and the highest."""

import numpy as np

from tilepipe.kernels.cpu.programs.jit import (
    Doubles1,
    Doubles2,
    F,
    Longs1,
    Longs2,
    Singles1,
    Singles2,
    entry,
    helper,
)

SIDE = 512  # the most that a square may have
ROWS = 4  # taken at once, which saves loading and storing the totals for each


@entry
def add_columns(heights: Singles2, boxes: Longs2, sums: Doubles2, ends: Singles2) -> None:
    """Add each column of each box to its own totals, so that no sum's order depends on the CPU.

    A box's `sums` are SIDE sums and SIDE sums of squares. Its `ends` are counts, minima and maxima.
    """
    for number in range(len(boxes)):
        _add_box(heights, boxes[number], sums[number], ends[number])


@helper
def _add_box(heights: Singles2, box: Longs1, sums: Doubles1, ends: Singles1) -> None:
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    for first in range(top, bottom, ROWS):
        for i in range(right - left):
            col, one, two, three = (
                np.uintp(left + i),
                np.uintp(i),
                np.uintp(i + SIDE),
                np.uintp(i + 2 * SIDE),
            )
            total, squares = sums[one], sums[two]
            count, low, high = ends[one], ends[two], ends[three]
            for n in range(ROWS):
                z = heights[np.uintp(first + n if first + n < bottom else first), col]
                is_valid = (abs(z) < F(np.inf)) & (first + n < bottom)
                wide = np.float64(z if is_valid else F(0))
                total, squares = total + wide, squares + wide * wide
                count += F(1) if is_valid else F(0)
                low = z if is_valid & (z < low) else low
                high = z if is_valid & (z > high) else high
            sums[one], sums[two] = total, squares
            ends[one], ends[two], ends[three] = count, low, high
