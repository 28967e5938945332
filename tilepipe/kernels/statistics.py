"""Work out statistics that come to the same bits however the heights are cut into chunks.

Each fixed block is summed in float64. The blocks' sums are then added as integers, in which the
order makes no difference.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepipe.core.grid import BLOCK, Heights, Window
from tilepipe.kernels.cpu import native

_BITS = 64  # after the binary point of a sum


class Statistics(NamedTuple):
    """Statistics describe the valid pixels of an area, as they are stored."""

    valid: int = 0  # pixels
    minimum: float = math.inf
    maximum: float = -math.inf
    total: int = 0  # the sum of the values, in fixed point
    squares: int = 0  # and of their squares

    @classmethod
    def of_each(cls, heights: Heights, blocks: Sequence[Window]) -> list["Statistics"]:
        """Return the statistics of each of some blocks of an array."""
        assert all(max(it.shape) <= BLOCK for it in blocks), "the kernel has room for no more"
        count, starts = len(blocks), np.array([0, np.inf, -np.inf], np.float32).repeat(BLOCK)
        sums, ends = np.zeros((count, 2 * BLOCK)), np.tile(starts, (count, 1))
        native.load("common")["add_columns"](heights, np.array(blocks, np.int64), sums, ends)
        counts, lows, highs = ends.reshape(count, 3, BLOCK).swapaxes(0, 1)
        totals = sums.reshape(count, 2, BLOCK).cumsum(axis=2)[..., -1]
        found = zip(counts.sum(axis=1), lows.min(axis=1), highs.max(axis=1), totals, strict=True)
        # Adding 0.0 turns -0.0 into 0.0, since either could be found first.
        return [
            cls(int(valid), float(low) + 0.0, float(high) + 0.0, *map(_fixed, both))
            for valid, low, high, both in found
        ]

    @classmethod
    def merged(cls, parts: Iterable["Statistics"]) -> "Statistics":
        counts, lows, highs, totals, squares = zip(cls(), *parts, strict=True)
        return cls(sum(counts), min(lows), max(highs), sum(totals), sum(squares))

    def summary(self, pixels: int) -> dict[str, float]:
        """Return the figures under GDAL's and STAC's names, for an area of so many pixels."""
        if not self.valid:
            return {"valid_percent": 0.0}
        divisor = self.valid << _BITS
        variance = (self.squares * divisor - self.total**2) / divisor**2
        # The limits take out the last trace of rounding where all the values are the same.
        return {
            "minimum": self.minimum,
            "maximum": self.maximum,
            "mean": min(max(self.total / divisor, self.minimum), self.maximum),
            "stddev": min(math.sqrt(max(variance, 0)), (self.maximum - self.minimum) / 2),
            "valid_percent": 100 * self.valid / pixels,
        }

    def gdal_items(self, pixels: int) -> dict[str, str]:
        """Return the summary as the metadata of a band."""
        return {f"STATISTICS_{key.upper()}": repr(it) for key, it in self.summary(pixels).items()}


def _fixed(total: float) -> int:
    return round(math.ldexp(total, _BITS))


SheetStatistics = Mapping[tuple[int, int], Statistics]  # by each sheet's row and column


def by_sheet(rows: Iterable[Sequence[Any]]) -> SheetStatistics:
    """Merge rows that each hold a sheet's row and column, and then the statistics of a part."""
    parts = defaultdict(list)
    for row, col, *fields in rows:
        parts[row, col].append(Statistics(*fields))
    return {sheet: Statistics.merged(each) for sheet, each in parts.items()}


def merged_rows(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """Merge such rows into one for each sheet."""
    return [[*sheet, *each] for sheet, each in by_sheet(rows).items()]


def measure(heights: Heights, window: Window, sheet_size: int) -> list[list[Any]]:
    """Return the rows for `by_sheet` of the heights in a window of the target."""
    blocks, side = list(window.squares(BLOCK)), sheet_size or max(window)
    boxes = [(block & window).relative_to(window) for block in blocks]
    parts = zip(blocks, Statistics.of_each(np.ascontiguousarray(heights), boxes), strict=True)
    return merged_rows((at.top // side, at.left // side, *it) for at, it in parts if it.valid)
