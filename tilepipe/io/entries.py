"""Files, and the members of archives, as plain values that workers can be sent."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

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


def identity(entry: Entry) -> tuple[str, str, str]:
    """What tells these bytes from all others."""
    return str(entry), entry.version, entry.outermost.query


def is_on_disk(entry: Entry) -> bool:
    return isinstance(entry, File) and entry.location.is_local


COMPRESSED = re.compile(r"\.(gz|bz2|xz|tgz)$", re.IGNORECASE)


def uncompressed(path: str) -> str:
    return COMPRESSED.sub(lambda suffix: ".tar" * (suffix[1].lower() == "tgz"), path)
