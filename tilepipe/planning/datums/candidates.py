"""The operations that PROJ knows between two CRSs, whether or not their grids are at hand."""

import warnings
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from pyproj.transformer import AreaOfInterest, TransformerGroup

from tilepipe.core.grid import Grid
from tilepipe.errors import TilepipeError
from tilepipe.model.grid_files import GridFile, transformer
from tilepipe.planning.crs import horizontal
from tilepipe.planning.datums.grid_search import GridShelf


class Operation(NamedTuple):
    pipeline: str  # easting first; empty if there is nothing to do
    name: str
    accuracy: float | None  # metres
    grids: tuple[GridFile, ...] = ()

    @property
    def is_ballpark(self) -> bool:
        return "ballpark" in self.name.lower()

    def loaded(self, shelf: GridShelf) -> "Operation":
        """With its grid files, which PROJ has opened."""
        grids = shelf.files(self.pipeline)
        try:
            transformer(self.pipeline, grids)
        except ProjError as error:
            if not grids:
                raise
            raise TilepipeError(
                f"target.grids: PROJ cannot read {' or '.join(grid.path for grid in grids)} as a "
                "grid. Download it again."
            ) from error
        return self._replace(grids=grids)


def candidates(
    source: CRS, target: CRS, where: AreaOfInterest | None, *, superseded: bool = False
) -> tuple[list[Operation], list[Operation]]:
    """Those that PROJ can run as it is installed, and the others. Both have the best first."""
    with warnings.catch_warnings(), suppress(ProjError):
        warnings.filterwarnings("ignore", "Best transformation is not available")
        group = TransformerGroup(source, target, True, where, allow_superseded=superseded)
        ready = [_operation(t.definition, t.description, t.accuracy) for t in group.transformers]
        others = [
            _operation(_easting_first(text, source, target), each.name, each.accuracy)
            for each in group.unavailable_operations
            if each.grids and (text := each.to_proj4())
        ]
        return ready, others
    return [], []


def area(grid: Grid) -> AreaOfInterest | None:
    """A grid's bounds in degrees."""
    if (to_degrees := _to_degrees(grid.crs)) is None:
        return None
    west, south, east, north = to_degrees.transform_bounds(*grid.bounds)
    if not south < north < float("inf"):
        return None
    if east - west >= 360:
        west, east = -180, 180
    else:
        west, east = (west + 180) % 360 - 180, 180 - (180 - east) % 360
    return AreaOfInterest(west, min(max(south, -90), 90), east, max(min(north, 90), -90))


@lru_cache(maxsize=256)
def _to_degrees(wkt: str) -> Transformer | None:
    crs = horizontal(wkt)
    return Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True) if crs.geodetic_crs else None


def _operation(pipeline: str, name: str, accuracy: float) -> Operation:
    name = name.replace(" (with axis order normalized for visualization)", "")  # PROJ 9.8 adds it
    steps = [step for step in name.split(" + ") if not step.startswith("axis order change")]
    return Operation(pipeline, " + ".join(steps) or "none", accuracy if accuracy >= 0 else None)


def _easting_first(pipeline: str, source: CRS, target: CRS) -> str:
    """pyproj does this only for the operations that it can run."""

    def swap(crs: CRS) -> str:
        first, second = crs.axis_info[:2]
        polar = first.direction == second.direction
        swapped = first.name == "Northing" if polar else second.direction == "east"
        return " +step +proj=axisswap +order=2,1" * swapped

    steps = pipeline.removeprefix("+proj=pipeline +step ")
    return f"+proj=pipeline{swap(source)} +step {steps}{swap(target)}"
