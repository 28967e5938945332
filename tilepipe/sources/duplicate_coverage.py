"""Find rasters that cover the same ground, where tilepipe cannot tell which one is wanted."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tilepipe.sources.raster import Raster


def duplicate_coverage(rasters: Sequence[Raster]) -> list[Raster]:
    """Return the first set of duplicates found, in their original order, or an empty list.

    Two rasters are duplicates if they have the same CRS and overlap by more than half the area of
    the smaller.
    """
    by_crs = defaultdict(list)
    for raster in rasters:
        by_crs[raster.grid.crs].append(raster)
    for group in by_crs.values():
        boxes = np.array([raster.grid.bounds for raster in group])
        # Sweep along the axis with more tiles, comparing only those that overlap on it.
        axis = int(len(np.unique(boxes[:, 1])) > len(np.unique(boxes[:, 0])))
        order = np.argsort(boxes[:, axis], kind="stable")
        low, high = boxes[order, :2], boxes[order, 2:]
        areas = (high - low).prod(axis=1)
        for one, end in enumerate(np.searchsorted(low[:, axis], high[:, axis])):
            others = slice(one + 1, end)
            sides = np.minimum(high[one], high[others]) - np.maximum(low[one], low[others])
            same = sides.clip(0).prod(axis=1) > np.minimum(areas[one], areas[others]) / 2
            if same.any():
                return [group[n] for n in sorted([order[one], *order[others][same]])]
    return []
