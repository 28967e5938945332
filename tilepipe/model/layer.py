"""A layer: rasters on one grid, read as if they were one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import NOWHERE, Floats, Heights, Window
from tilepipe.model.datums import DatumShift
from tilepipe.model.projection import Projection, wrapped
from tilepipe.sources.raster import Raster

# Fills an array with a window of a raster.
ReadWindow = Callable[[Raster, Window, Heights], None]


class PlacedRaster(NamedTuple):
    raster: Raster
    window: Window  # where it lies on the layer's grid
    footprints: tuple[Window, ...]  # the target pixels that it may cover


class Overlap(NamedTuple):
    upper: PlacedRaster
    lower: PlacedRaster


class Feather(NamedTuple):
    """The width over which a layer fades out, in target pixels."""

    across: float
    down: float

    @property
    def reach(self) -> int:
        return math.ceil(max(self)) + 1


@dataclass(frozen=True, slots=True)
class Layer:
    projection: Projection
    extent: Window  # of the whole layer, whichever of its tiles are listed
    tiles: tuple[PlacedRaster, ...]  # earlier wins
    name: str = ""
    shift: DatumShift | None = None
    feather: Feather | None = None
    overlaps: tuple[Overlap, ...] = ()  # of its own tiles, for a chunk to measure

    @property
    def turn(self) -> int | None:
        """The pixels after which the layer repeats, if a whole number of them circle the globe."""
        return whole_period(self.projection.source_period)

    @property
    def bare(self) -> "Layer":
        """Just what positions depend on: the same for every chunk."""
        return Layer(self.projection, self.extent, ())

    def signature(self) -> list[object]:
        """All that decides its part in the pixels."""
        at = self.projection
        tiles = [(tile.raster.signature(), tile.window) for tile in self.tiles]
        position = [at.source[:6], at.pipeline, [grid.digest for grid in at.grids], at.columns]
        return [position, self.extent, tiles, self.shift and self.shift.signature(), self.feather]

    def unwrapped(self, x: Floats) -> Floats:
        """Neighbouring columns, moved by whole turns of the globe to where they can be read."""
        period = self.projection.source_period
        if period is None:
            return x
        x = wrapped(x, period, near=(self.extent.left + self.extent.right) / 2)
        middle = x.flat[x.size // 2]
        # A layer that repeats can be read past its edge, so its seam need not show as a jump.
        return wrapped(x, period, near=middle) if self.turn and np.isfinite(middle) else x

    def lies_under(
        self, tile: PlacedRaster, u: Floats, v: Floats, slack: float = 0
    ) -> NDArray[np.bool_]:
        """Tell which target points a tile covers. An outline would tear at a pole or a cut."""
        (left, top, right, bottom), (x, y) = tile.window, self.projection.to_source(u, v)
        x = wrapped(x, self.projection.source_period, near=(left + right) / 2)
        return (x >= left - slack) & (x < right + slack) & (y >= top - slack) & (y < bottom + slack)

    def covers(self, target: Window) -> bool:
        return any(target & footprint for tile in self.tiles for footprint in tile.footprints)

    def occupied(self, window: Window) -> Window:
        """`window`, trimmed to the tiles in it."""
        trimmed = NOWHERE
        for _, place in self._places(window):
            trimmed |= place & window
        return trimmed

    def read(self, window: Window, read: ReadWindow, heights: Heights) -> Heights:
        """Fill `heights` with `window`, and return them."""
        places = list(self._places(window))
        if places[0][1] & window != window:
            heights.fill(np.nan)
        for number, (raster, place) in enumerate(places):
            overlap = place & window
            into = heights[overlap.slices(window)]
            if not any(overlap & earlier for _, earlier in places[:number]):
                read(raster, overlap.relative_to(place), into)
            elif (voids := np.isnan(into)).any():
                beneath = np.empty(overlap.shape, np.float32)
                read(raster, overlap.relative_to(place), beneath)
                np.copyto(into, beneath, where=voids)
        return heights

    def _places(self, window: Window) -> Iterator[tuple[Raster, Window]]:
        turn = self.turn
        for raster, place, _ in self.tiles:
            shifts = range(1)
            if turn:
                first = (window.left - place.right) // turn + 1
                shifts = range(first * turn, window.right - place.left, turn)
            for shift in shifts:
                if (moved := place.moved(shift, 0)) & window:
                    yield raster, moved


def whole_period(period: float | None) -> int | None:
    return round(period) if period and abs(period - round(period)) <= 0.001 else None
