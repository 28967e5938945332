"""An output as it is read for a picture, from the coarsest overview that is large enough."""

import math
from typing import NamedTuple

from tilepipe.core.grid import Grid, Heights
from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location

_MAX_PIXELS = 1 << 30  # of the level that is read


class Thumbnail(NamedTuple):
    heights: Heights  # over the whole grid
    grid: Grid  # at full resolution; its CRS may be empty
    units: str | None


def thumbnail_level(output: Location, grid: Grid, side: int, coarsest_factor: int) -> int:
    """Return the last level that has `side` pixels on its longer side, unless it is too costly."""
    if (pixels := grid.window.coarsened(coarsest_factor).pixels) > _MAX_PIXELS:
        raise TilepipeError(
            f"{output}: a preview would have to read {pixels:,} pixels, and the limit is "
            f"{_MAX_PIXELS:,}. Write it with `overviews: true`, and any `sheet_size` larger."
        )
    return max(int(math.log2(max(grid.width, grid.height) / side)), 0)
