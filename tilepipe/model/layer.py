"""A layer is a set of rasters on one pixel grid, which are read as if they were one raster."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import EMPTY, Floats, Heights, Window
from tilepipe.core.methods import Method
from tilepipe.model.datums import DatumShift
from tilepipe.model.ground import Ground
from tilepipe.model.projection import Projection, wrapped
from tilepipe.model.regrid import Regrid
from tilepipe.sources.raster import Raster

RIM = 2  # target pixels around a hole, from which it is filled
_WIDE_TAPS = 30

# A function of this type fills an array with a window of a raster.
ReadWindow = Callable[[Raster, Window, Heights], None]


class PlacedRaster(NamedTuple):
    """A placed raster is one tile of a layer: a source raster and its position."""

    raster: Raster
    window: Window  # where it lies on the layer's grid
    footprints: tuple[Window, ...]  # the target pixels that it may cover
    regrid: Regrid | None = None  # if its own pixels are not those of the layer's grid
    reaches: tuple[Window, ...] = ()  # the target pixels whose filters may read it

    def source(self, window: Window) -> Window:
        """Return the raster's own pixels that `read` needs for the same `window`."""
        return self.regrid.source(window, self.raster.grid.window) if self.regrid else window

    def read(self, window: Window, read: ReadWindow, out: Heights) -> None:
        """Fill `out` with some of the layer's pixels, counted from this tile's corner."""
        if self.regrid:
            self.regrid.read(window, self.raster.grid.window, partial(read, self.raster), out)
        else:
            read(self.raster, window, out)


class Overlap(NamedTuple):
    """An overlap is a pair of tiles in one layer, of which `upper` takes priority."""

    upper: PlacedRaster
    lower: PlacedRaster


class Feather(NamedTuple):
    """A feather is the width over which a layer fades out beside its voids, in target pixels."""

    across: float
    down: float

    @property
    def reach(self) -> int:
        """Return the margin, in target pixels, within which a void can affect a pixel."""
        return math.ceil(max(self)) + 1


class HoleLimit(NamedTuple):
    """A hole limit is a source's `fill_holes`. All the layers of that source have the same one."""

    source: int  # its place in the config
    metres: float
    pixels: int  # of the target; the most that so many metres span anywhere on it
    ground: Ground

    @property
    def reach(self) -> int:
        """Return the margin, in target pixels, within which a height can affect a filled pixel."""
        return self.pixels + RIM


@dataclass(frozen=True, slots=True)
class Layer:
    """A layer is a mosaic of source rasters on one grid, with its projection to the target.

    The plan's layers list every tile in use. A chunk's list only the tiles that it may read.
    """

    projection: Projection
    extent: Window  # of the whole layer, whichever of its tiles are listed
    tiles: tuple[PlacedRaster, ...]  # where they overlap, the earlier one wins
    name: str = ""
    shift: DatumShift | None = None
    feather: Feather | None = None
    overlaps: tuple[Overlap, ...] = ()  # pairs of its tiles for a chunk to compare
    scale: tuple[float, float] = (1, 1)  # the source columns and rows that a target pixel spans
    meridian: float | None = None  # the x about which positions wrap, if not the extent's middle
    hole_limit: HoleLimit | None = None
    feather_bounds: Window = EMPTY  # the pixels whose voids it fades at, if more than the target's
    halo: int = 0  # target pixels around a chunk that may be read to fill its holes
    meetings: tuple[Window, ...] = ()  # for a halo: the blocks in it where several layers lie

    @property
    def margin(self) -> int:
        """Return how far around a chunk, in target pixels, the layer may be warped for it."""
        return max(self.halo, self.feather.reach if self.feather else 0)

    @property
    def closes_seams(self) -> bool:
        """Return whether the layer's voids matter even where it meets no other layer."""
        return bool(self.feather or self.hole_limit)

    @property
    def density(self) -> float:
        """Return about how many source pixels a window holds for each target pixel."""
        return self.scale[0] * self.scale[1]

    def is_wide(self, method: Method) -> bool:
        """Return whether a filter has so many taps that the CPU sums them in another order."""
        return not method.is_box and 2 * method.radius * max(self.scale) > _WIDE_TAPS

    @property
    def wrap_width(self) -> int | None:
        """Return the number of pixels once round the globe, or None if it is not a whole number."""
        return whole_period(self.projection.source_period)

    @property
    def without_tiles(self) -> "Layer":
        """Return a copy with only the projection and extent, a cache key that chunks share."""
        return Layer(self.projection, self.extent, (), meridian=self.meridian)

    def choices(self) -> dict[str, object]:
        """Return what is decided for the whole layer and affects its pixels, by name."""
        at = self.projection
        return {
            "pixel grid": [at.source[:6], at.source_period and [at.source_period, self._middle]],
            "datum operation": [at.pipeline, [grid.digest for grid in at.grids]],
            "height shift": self.shift and self.shift.signature(),
            "feather": [self.feather, self.feather_bounds] if self.feather_bounds else self.feather,
            "place on the map": at.columns,
        } | ({"`fill_holes`": self.hole_limit[1:3]} if self.hole_limit else {})

    def signature(self) -> list[object]:
        """Return everything that affects the pixels made from the listed tiles."""
        turn = self.wrap_width
        lefts = (tile.window.left % turn if turn else tile.window.left for tile in self.tiles)
        tiles = [
            (it.raster.signature(), left, it.window.top, it.window.shape, *(it.regrid or ()))
            for it, left in zip(self.tiles, lefts, strict=True)
        ]
        return [self.choices(), tiles]

    def first_release_signature(self) -> list[object]:
        """Return the signature as the first release spelled it, with the whole layer's extent."""
        at = self.projection
        tiles = [(it.raster.signature(), it.window, *(it.regrid or ())) for it in self.tiles]
        position = [at.source[:6], at.pipeline, [grid.digest for grid in at.grids], at.columns]
        shift, holes = self.shift and self.shift.signature(), ["holes"] * bool(self.hole_limit)
        return [position, self.extent, tiles, shift, self.feather, *holes]  # it filled none

    def unwrapped(self, x: Floats, middle: float | None = None) -> Floats:
        """Shift nearby source x positions by whole periods, to where the layer can be read.

        If they are only a part of some positions, `middle` is the middle one of all, unwrapped.
        """
        period = self.projection.source_period
        if period is None:
            return x
        x = wrapped(x, period, near=self._middle)
        middle = x.flat[x.size // 2] if middle is None else middle
        # A layer that wraps can be read past its edge, so x can stay continuous across the seam.
        return wrapped(x, period, near=middle) if self.wrap_width and np.isfinite(middle) else x

    def tile_covers(self, tile: PlacedRaster, u: Floats, v: Floats) -> NDArray[np.bool_]:
        """Return a mask of the target points (u, v) that a tile covers.

        Each point is projected, because the tile's outline would break at a pole or at a
        discontinuity of the projection.
        """
        return self.tile_holds(tile, *self.projection.to_source(u, v))

    def tile_holds(
        self, tile: PlacedRaster, x: Floats, y: Floats, slack: float = 0
    ) -> NDArray[np.bool_]:
        """Return a mask of the source points (x, y) that are within `slack` pixels of a tile."""
        left, top, right, bottom = tile.window
        x = wrapped(x, self.projection.source_period, near=(left + right) / 2)
        return (x >= left - slack) & (x < right + slack) & (y >= top - slack) & (y < bottom + slack)

    def covers(self, target: Window) -> bool:
        """Return whether any tile's footprint meets a window of the target."""
        return any(target & footprint for tile in self.tiles for footprint in tile.footprints)

    def reaches(self, target: Window) -> bool:
        """Return whether a window, which may lie beyond the target, may read any tile."""
        return any(target & window for tile in self.tiles for window in tile.reaches)

    def affects(self, target: Window) -> bool:
        """Return whether the layer may change a pixel in a window of the target."""
        looks_beyond = self.halo or self.feather_bounds
        return (self.reaches if looks_beyond else self.covers)(target.grown(self.margin))

    def occupied(self, window: Window) -> Window:
        """Return the bounding box of the parts of a source window that tiles cover."""
        trimmed = EMPTY
        for _, place in self._placements(window):
            trimmed |= place & window
        return trimmed

    def read(self, window: Window, read: ReadWindow, heights: Heights) -> Heights:
        """Fill `heights` with a source window, mosaicked from the tiles, and return the array."""
        places = list(self._placements(window))
        if any(tile.regrid for tile, _ in places):
            return _read_regridded(places, window, read, heights)
        if places[0][1] & window != window:
            heights.fill(np.nan)
        for number, (tile, place) in enumerate(places):
            overlap = place & window
            into = heights[overlap.slices(window)]
            if not any(overlap & earlier for _, earlier in places[:number]):
                read(tile.raster, overlap.relative_to(place), into)
            elif (voids := np.isnan(into)).any():
                beneath = np.empty(overlap.shape, np.float32)
                read(tile.raster, overlap.relative_to(place), beneath)
                np.copyto(into, beneath, where=voids)
        return heights

    @property
    def _middle(self) -> float:
        left, _, right, _ = self.extent
        return (left + right) / 2 if self.meridian is None else self.meridian

    def _placements(self, window: Window) -> Iterator[tuple[PlacedRaster, Window]]:
        """Yield each tile that meets `window` with its position, again for each wrapped copy."""
        wrap_width = self.wrap_width
        for tile in self.tiles:
            place, shifts = tile.window, range(1)
            if wrap_width:
                first = (window.left - place.right) // wrap_width + 1
                shifts = range(first * wrap_width, window.right - place.left, wrap_width)
            for shift in shifts:
                if (moved := place.moved(shift, 0)) & window:
                    yield tile, moved


def _read_regridded(
    places: list[tuple[PlacedRaster, Window]], window: Window, read: ReadWindow, heights: Heights
) -> Heights:
    """Mosaic tiles whose edges cross pixels. Such a pixel goes first to the tile at its centre."""
    heights.fill(np.nan)
    fringes = []
    for tile, place in places:
        overlap = place & window
        into = heights[overlap.slices(window)]
        if (voids := np.isnan(into)).any():
            tile.read(overlap.relative_to(place), read, own := np.empty(overlap.shape, np.float32))
            core = tile.regrid.core.moved(*place[:2]) & overlap if tile.regrid else overlap
            if core:
                at = core.slices(overlap)
                np.copyto(into[at], own[at], where=voids[at])
            fringes.append((into, own))
    for into, own in fringes:
        np.copyto(into, own, where=np.isnan(into))
    return heights


def whole_period(period: float | None) -> int | None:
    """Return `period` as an integer if it is within 0.001 of one, and otherwise None."""
    return round(period) if period and abs(period - round(period)) <= 0.001 else None
