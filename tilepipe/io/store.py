"""What tilepipe asks of a place that holds files. `local`, `s3` and `http` implement it.

Other packages reach a store through a `Location`, which turns its failures into messages.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from tilepipe.errors import TilepipeError

# The folders on disk that a caller has listed, so that each is read once however often it asks.
FolderScans = dict[str, list[os.DirEntry[str]]]


class Stat(NamedTuple):
    size: int
    version: str  # changes whenever the content does
    has_ranges: bool = True  # some web servers send a file whole or not at all


class Contents(NamedTuple):
    """The files and folders in a folder, by their paths below it."""

    files: dict[str, Stat]
    folders: list[str]


class Store(Protocol):
    """A store reads files by URL. The defaults here suit one that is reached over a network."""

    parallel_reads: int = 8
    read_size: int = 16 << 20  # bytes; requests are best large

    def stat(self, url: str) -> Stat | None:
        """Return None unless a file is there."""

    def read(self, url: str, start: int, end: int | None, version: str) -> bytes:
        """Given the `version` of an earlier `Stat`, a remote store serves that content or fails."""

    def contents(self, url: str, prefix: str, recursive: bool, scans: FolderScans) -> Contents:
        """List the names in a folder that begin with `prefix`. A recursive list has files only."""

    def is_folder(self, url: str) -> bool:
        return any(self.contents(url, "", False, {}))

    def probe(self, url: str) -> Stat | None:
        """Look for a file that may well be absent, in a folder that cannot be listed."""
        try:
            return self.stat(url)
        except PermissionError:  # S3 denies an absent key to those who may not list
            return None

    def has_changed(self, url: str, seen: Stat) -> bool:
        return self.stat(url) != seen

    def download(self, url: str, version: str) -> Iterator[bytes]:
        """Yield the whole of a file that cannot be read by range."""
        yield self.read(url, 0, None, version)

    def resolve(self, url: str) -> str:
        """Return the URL with any links followed."""
        return url

    def remedy(self, error: Exception) -> str | None:
        """Say what the user can do about an error, or return None if it is not this store's."""
        return None


class WritableStore(Store, Protocol):
    """A store that can hold outputs and their staging."""

    def write(self, url: str, pieces: Iterable[bytes | memoryview]) -> None: ...

    def make_folder(self, url: str) -> None: ...

    def remove_files(self, urls: Iterable[str]) -> None: ...

    def remove_folder(self, url: str) -> None: ...

    def can_hold(self, url: str, size: int) -> bool:
        """Return whether one file there can have so many bytes."""


def source_changed(url: str) -> TilepipeError:
    return TilepipeError(
        f"{url}: it has changed since the job was planned. Once nothing is writing to it, run "
        "the same command again: only the chunks that read it are redone."
    )
