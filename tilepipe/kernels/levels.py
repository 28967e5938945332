"""Heights with their overviews, and the tiles that they are cut into."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tilepipe.core.grid import Heights, Window
from tilepipe.kernels.pixels import halve

Quantize = Callable[[Heights], Heights]  # to the values that will be stored


class Levels(NamedTuple):
    """Level 0 is `heights`, and each other halves the one before it."""

    heights: Heights
    window: Window  # where they lie, from the corner that pixels pair up and tiles start from
    tiled: int  # how many levels are cut into tiles; the one after them is the seed

    def at(self, level: int) -> Window:
        return self.window.coarsened(1 << level)

    def squares(self, side: int) -> list[tuple[int, Window]]:
        """Each tile's level and pixels."""
        return [(n, square) for n in range(self.tiled) for square in self.at(n).squares(side)]

    def beneath(self, level: int, square: Window) -> "Levels":
        """Just what goes into these pixels of a level, which is then the seed."""
        part = Window(*(edge << level for edge in square)) & self.window
        return Levels(self.heights[part.slices(self.window)], part, level)

    def arrays(self, quantize: Quantize) -> Iterator[Heights]:
        """From level 0 to the seed."""
        yield (heights := self.heights)
        for left, top, _, _ in map(self.at, range(self.tiled)):
            if left % 2 or top % 2:
                heights = np.pad(heights, ((top % 2, 0), (left % 2, 0)), constant_values=np.nan)
            yield (heights := quantize(halve(heights)))
