"""NetCDF: which variable holds the heights, and how long the file should be."""

import math
from fnmatch import fnmatchcase
from typing import BinaryIO

from tilepipe.errors import TilepipeError
from tilepipe.io.entries import Entry

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")

_HEIGHT_NAMES = {"z", "elevation", "elev", "height", "altitude", "topo", "topography", "dem"}
_TYPE_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


def choose_variable(entry: Entry, subdatasets: list[str], pattern: str) -> str:
    names = [each.rpartition(":")[2] for each in subdatasets]
    if pattern:
        chosen = [name for name in names if fnmatchcase(name.lower().lstrip("/"), pattern.lower())]
    else:
        chosen = [name for name in names if name.lower().rpartition("/")[2] in _HEIGHT_NAMES]
    if len(chosen) != 1:
        raise TilepipeError(
            f"{entry}: its variables are {', '.join(names)}. Choose the one with heights with "
            f"`member:`, as in `member: '*:{(chosen or names)[0].lstrip('/')}'`."
        )
    return chosen[0]


def classic_length(file: BinaryIO) -> int:
    """Where its variables end. The library reads zeros past the end of a classic file."""
    if (magic := file.read(4)) not in MAGICS[:3]:
        return 0
    wide = 8 if magic[3] == 5 else 4

    def number(size: int = wide) -> int:
        return int.from_bytes(file.read(size))

    def skip(size: int) -> None:
        file.seek(size + -size % 4, 1)

    def items() -> range:
        number(4)
        return range(number())

    def skip_attributes() -> None:
        for _ in items():
            skip(number())
            skip(_TYPE_BYTES[number(4)] * number())

    number()  # of records: the first is the one that is read
    lengths = []
    for _ in items():
        skip(number())
        lengths.append(number() or 1)
    skip_attributes()
    end = 0
    for _ in items():
        skip(number())
        cells = math.prod(lengths[number()] for _ in range(number()))
        skip_attributes()
        size = cells * _TYPE_BYTES[number(4)]
        number()
        end = max(end, number(4 if magic[3] == 1 else 8) + size)
    return end
