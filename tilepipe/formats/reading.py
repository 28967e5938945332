"""What the formats share in reading a finished output back, and in proving it unchanged."""

import math
import re
import zlib
from typing import NamedTuple

from tilepipe.core.grid import Grid, Heights
from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location

# A tile's level, row and column, and its heights or what is wrong with it.
StoredTile = tuple[int, int, int, Heights | str]

_MAX_PIXELS = 1 << 30  # of the level that is read

# A seal is the CRC-32 of the very bytes that hold it, taken while its digits are zeros.
UNSEALED = "tilepipe-crc32:00000000"
_SEAL = re.compile(rb"tilepipe-crc32:[0-9a-f]{8}")


def sealed(data: bytes) -> bytes:
    blank = _SEAL.sub(UNSEALED.encode(), data, count=1)
    return _SEAL.sub(b"tilepipe-crc32:%08x" % zlib.crc32(blank), blank, count=1)


def is_sealed(data: bytes) -> bool:
    return bool(_SEAL.search(data)) and sealed(data) == data


def require_intact(file: Location, tile: Heights | str) -> Heights:
    if isinstance(tile, str):
        raise TilepipeError(f"{file}: {tile}.")
    return tile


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
