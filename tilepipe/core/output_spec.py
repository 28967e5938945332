"""The DEM that a job makes: its grid, and how its heights are stored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Grid, Heights
from tilepipe.kernels.pixels import clear_of, round_to_integers, survey
from tilepipe.notices import notice

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "us-ft": 1200 / 3937}


@dataclass(frozen=True, slots=True)
class Surface:
    grid: Grid
    dtype: str
    nodata: float
    units: str | None = None  # of the heights, where known
    fill: float | None = None  # the height of pixels that no source gives one

    def signature(self) -> list[object]:
        grid = self.grid
        place = [grid.crs, grid.transform[:6], grid.width, grid.height]
        return [*place, self.dtype, self.nodata, self.units, self.fill]

    def settle(self, heights: Heights) -> Heights:
        """Change heights, in place, to the values that will be stored. Voids stay NaN."""
        if self.dtype == "float32":
            return clear_of(self.nodata, heights)
        limits = np.iinfo(self.dtype)
        _, lowest, highest = survey(heights)
        if lowest < limits.min - 0.5 or highest >= limits.max + 0.5:
            notice(
                f"target.dtype: {self.dtype} holds only {limits.min} to {limits.max}, so heights "
                "beyond that are clamped. Choose a wider type, such as float32."
            )
        round_to_integers(heights, float(limits.min), float(limits.max), self.nodata)
        return heights

    def stored(self, settled: Heights) -> NDArray[Any]:
        """Settled heights in the stored type, with nodata for voids."""
        if self.dtype == "float32" and math.isnan(self.nodata):
            return settled
        voids = np.isnan(settled)
        if self.dtype == "int32":  # float32 cannot tell the ends of this type from their neighbours
            limits = np.iinfo(self.dtype)
            low, high = (
                end + step * (end == self.nodata)
                for end, step in ((limits.min, 1), (limits.max, -1))
            )
            wide = np.clip(settled.astype(np.float64), low, high)
            return np.where(voids, self.nodata, wide).astype(self.dtype)
        return np.where(voids, np.float32(self.nodata), settled).astype(self.dtype, copy=False)
