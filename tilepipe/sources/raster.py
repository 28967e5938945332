"""Source files and rasters as plain values, which workers can be sent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.grid import Grid
from tilepipe.io.location import Location

# How a zip's member is compressed, or a lone file; a slice is a tar's member.
Packing = Literal["stored", "deflate", "deflate64", "bzip2", "other", ".gz", ".bz2", ".xz", "slice"]


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, in a bucket or on the web."""

    location: Location
    size: int
    version: str
    query: str = field(default="", repr=False)  # of its URL; it may be a signature, so never shown
    has_ranges: bool = True  # some web servers send a file whole or not at all

    def __str__(self) -> str:
        return str(self.location)

    @property
    def path(self) -> str:
        return self.location.url

    @property
    def outermost(self) -> File:
        return self


@dataclass(frozen=True, slots=True)
class Member:
    """A file inside an archive, with enough to unpack it without listing the archive again.

    What a lone compressed file holds is a member too. Its path is the file's, less the suffix.
    """

    archive: File | Member
    path: str
    size: int
    start: int  # of its entry in the archive
    packed_size: int
    packing: Packing
    crc: int = 0  # in a zip

    def __str__(self) -> str:
        return str(self.archive) if self.is_lone else f"{self.archive}/{self.path}"

    @property
    def is_lone(self) -> bool:
        return self.packing.startswith(".")

    @property
    def outermost(self) -> File:
        return self.archive.outermost

    @property
    def version(self) -> str:
        return f"{self.archive.version}-{self.crc:08x}"


Entry = File | Member
# in place: a local file | by range: a remote one with tiles | unpacked: through scratch
Access = Literal["in place", "by range", "unpacked"]


def identity(entry: Entry) -> tuple[str, str, str]:
    """What tells these bytes from all others."""
    return str(entry), entry.version, entry.outermost.query


@dataclass(frozen=True, slots=True, eq=False)
class Raster:
    """One band of heights, as its header and the config describe it."""

    files: tuple[Entry, ...]  # the one that GDAL opens, then its sidecars
    driver: str
    access: Access
    grid: Grid  # north up, unless rotated
    flipped: bool  # stored south up
    nodata: float | None
    masked: bool  # has a mask or an alpha band
    scale: float
    offset: float
    units: str | None  # of its heights, as a config spells them; None if nothing says
    vertical_crs: str | None  # whatever PROJ reads, or "ellipsoidal"; None if nothing says
    operation: str | None  # these two as its source in the config has them
    feather: float | None
    dtype: str = "float32"  # as stored
    variable: str = ""  # in a NetCDF file that has several
    key: str = field(init=False)  # names these files, at these versions

    def __post_init__(self) -> None:
        key = fingerprint([identity(file) for file in self.files], self.variable)
        object.__setattr__(self, "key", key)

    def __str__(self) -> str:
        return str(self.files[0])

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def signature(self) -> list[object]:
        """All that decides its heights. Moving its folder does not change this."""
        files = [(file.path.rpartition("/")[2], file.version) for file in self.files]
        values = [self.nodata, self.scale, self.offset, self.units, self.vertical_crs]
        return [files, self.variable, *values]
