"""Read NetCDF files: choose the variable that holds heights, and check for truncation."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

from tilepipe.errors import TilepipeError
from tilepipe.io import gdal
from tilepipe.io.entries import Entry
from tilepipe.io.streams import require_length
from tilepipe.sources.header_reader import Header, HeaderReader, Siblings
from tilepipe.sources.readers.base import Reader
from tilepipe.sources.rules import rule_for

_MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")

_HEIGHT_NAMES = {"z", "elevation", "elev", "height", "altitude", "topo", "topography", "dem"}
_TYPE_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)


class NetCdfReader(Reader):
    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        rule = rule_for(entry.name)
        if rule.role == "unknown":  # this read also raises if the file is unreadable
            return headers.reader(entry)(0, 4) in _MAGICS
        return rule.drivers == ("netCDF",) or entry.path.lower().endswith(".nc")

    @contextmanager
    def open_header(
        self, entry: Entry, headers: HeaderReader, siblings: Siblings, variable: str
    ) -> Iterator[Header]:
        with headers.local_path(entry) as path:  # libnetcdf hangs on a virtual file
            with gdal.opened(path, ["netCDF"]) as dataset, Path(path).open("rb") as file:
                require_length(entry, _classic_length(file))
                if not dataset.subdatasets:
                    yield Header(dataset, [entry])
                    return
                variable = _choose_variable(entry, dataset.subdatasets, variable)
            with gdal.opened(path, ["netCDF"], variable) as dataset:
                yield Header(dataset, [entry], variable)


def _choose_variable(entry: Entry, subdatasets: list[str], pattern: str) -> str:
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


def _classic_length(file: BinaryIO) -> int:
    """Return the offset at which a classic NetCDF file's variables end, or 0 for other formats.

    The length must be checked because libnetcdf reads zeros past the end of a classic file.
    """
    if (magic := file.read(4)) not in _MAGICS[:3]:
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

    number()  # skip the record count, since only the first record is read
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
