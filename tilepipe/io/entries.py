"""Files, and the members of archives, as plain values that workers can be sent."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location
from tilepipe.io.store import Stat, source_changed

# How a zip's member is compressed, or a lone file; a slice is a tar's member.
Packing = Literal["stored", "deflate", "deflate64", "bzip2", "other", ".gz", ".bz2", ".xz", "slice"]


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, in a bucket or on the web."""

    location: Location
    size: int
    version: str
    has_ranges: bool = True

    def __str__(self) -> str:
        return str(self.location)

    @property
    def path(self) -> str:
        return self.location.url

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def outermost(self) -> File:
        return self

    @property
    def stat(self) -> Stat:
        return Stat(self.size, self.version, self.has_ranges)

    def confirm_unchanged(self) -> None:
        with self.location.explained("look at") as store:
            if store.has_changed(self.location.address, self.stat):
                raise source_changed(self.path)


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
    def name(self) -> str:
        return self.path.rpartition("/")[2]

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


def identity(entry: Entry) -> tuple[str, str, str]:
    """What tells these bytes from all others."""
    return str(entry), entry.version, entry.outermost.location.query


def has_ranges(entries: Iterable[Entry]) -> bool:
    """Return whether any part of each can be read without reading what comes before it."""
    return all(isinstance(entry, File) and entry.has_ranges for entry in entries)


def is_on_disk(entry: Entry) -> bool:
    return isinstance(entry, File) and entry.location.is_local


COMPRESSED = re.compile(r"\.(gz|bz2|xz|tgz)$", re.IGNORECASE)


def uncompressed(path: str) -> str:
    return COMPRESSED.sub(lambda suffix: ".tar" * (suffix[1].lower() == "tgz"), path)


@contextmanager
def unchanged(entries: Callable[[], Iterable[Entry]]) -> Iterator[None]:
    """Fail if the entries that this block read are not as planned. That explains other errors."""

    def check(files: Iterable[File]) -> None:
        for file in dict.fromkeys(files):
            file.confirm_unchanged()

    try:
        yield
    except TilepipeError:
        check(entry.outermost for entry in entries())
        raise
    # A member that matched its planned CRC needs no further request.
    check(it.outermost for it in entries() if not (isinstance(it, Member) and it.crc))
