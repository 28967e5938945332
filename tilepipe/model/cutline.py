"""Polygons on the target, outside which every pixel is void."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from tilepipe.core.grid import Floats, Grid, Window, to_pixels


class Polygon(NamedTuple):
    rings: list[Floats]  # of [vertex, x | y], the outer one first
    period: float | None  # after which x repeats round the globe

    @property
    def span(self) -> tuple[float, float]:
        return float(self.rings[0][:, 0].min()), float(self.rings[0][:, 0].max())

    def turned(self, turns: int) -> "Polygon":
        shift = np.array([turns * (self.period or 0), 0])
        return self._replace(rings=[ring + shift for ring in self.rings])

    def repeats(self, grid: Grid) -> Iterator["Polygon"]:
        """Itself, and its copies on the turns of the globe where the grid meets it."""
        turns = {0}
        if self.period:
            (west, east), (left, _, right, _) = self.span, grid.bounds
            first = math.floor((left - east) / self.period) + 1
            turns |= set(range(first, math.ceil((right - west) / self.period)))
        return map(self.turned, sorted(turns))


@dataclass(frozen=True, slots=True, eq=False)
class Cutline:
    polygons: Sequence[Sequence[Floats]]  # rings of [vertex, column | row]

    @classmethod
    def on(cls, grid: Grid, outline: Sequence[Polygon]) -> "Cutline":
        def placed(ring: Floats) -> Floats:
            # Few enough digits that moving it to any chunk's corner is exact.
            return np.round(np.stack(to_pixels(grid.transform, *ring.T), axis=1) * 2**20) / 2**20

        copies = (copy for polygon in outline for copy in polygon.repeats(grid))
        return cls([[placed(ring) for ring in copy.rings] for copy in copies])

    def signature(self) -> str:
        rings = (ring.tobytes() for rings in self.polygons for ring in rings)
        return hashlib.sha256(b"".join(rings)).hexdigest()

    def touched(self, target: Window, size: int) -> NDArray[np.bool_]:
        """By row and column, the squares of this size that it has a part in."""
        return self._burnt(target.coarsened(size), size, all_touched=True)

    def outside(self, window: Window) -> NDArray[np.bool_]:
        """The pixels whose centres are."""
        return ~self._burnt(window, 1, all_touched=False)

    def _burnt(self, window: Window, size: int, *, all_touched: bool) -> NDArray[np.bool_]:
        from rasterio.features import geometry_mask

        shapes = [
            {"type": "Polygon", "coordinates": [r.tolist() for r in p]} for p in self.polygons
        ]
        transform = Affine(size, 0, window.left * size, 0, size, window.top * size)
        return np.asarray(geometry_mask(shapes, window.shape, transform, all_touched, invert=True))
