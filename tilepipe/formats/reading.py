"""What the formats share in reading a finished output back, and in proving it unchanged."""

import re
import zlib

from tilepipe.core.grid import Heights
from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location

# A tile's level, row and column, and its heights or what is wrong with it.
StoredTile = tuple[int, int, int, Heights | str]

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
