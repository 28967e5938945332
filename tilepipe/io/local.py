"""The store for this machine's disks, and for what is mounted on it."""

import errno
import os
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import Any

from tilepipe.io.store import Contents, FolderScans, Stat, WritableStore

DANGLING_LINK = Stat(0, "dangling")


class LocalStore(WritableStore):
    parallel_reads = 1
    read_size = 8 << 20  # small enough for malloc to reuse its buffers

    def stat(self, url: str) -> Stat | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if S_ISREG((found := os.stat(url)).st_mode):  # noqa: PTH116 - Path doubles the time
                # Saved fingerprints include this text, so an mtime of 0 must stay spelled None.
                return Stat(found.st_size, f"{found.st_size}-{found.st_mtime or None}")
        return None

    def read(self, url: str, start: int, end: int | None, version: str) -> bytes:
        if end is None:
            with Path(url).open("rb") as file:
                file.seek(start)
                return file.read()
        # A file object would make eight system calls, and wait for the GIL after each.
        descriptor, data = os.open(url, os.O_RDONLY), b""
        try:
            while (at := start + len(data)) < end and (more := os.pread(descriptor, end - at, at)):
                data += more
        finally:
            os.close(descriptor)
        return data

    def contents(
        self,
        url: str,
        prefix: str,
        recursive: bool,
        scans: FolderScans,
        ancestors: tuple[str, ...] = (),
    ) -> Contents:
        """List a folder of sources, following links and matching `prefix` case-insensitively.

        A recursive listing skips hidden folders and link loops.
        """
        if url not in scans:
            scans[url] = sorted(os.scandir(url) if self.is_folder(url) else (), key=_folded_name)
        files, folders = {}, []
        for child in scans[url][starting_with(scans[url], prefix, _folded_name)]:
            if child.is_dir():
                folders.append(child.name)
            elif stat := self._listed(child.path):
                files[child.name] = stat
        if not recursive:
            return Contents(files, folders)
        ancestors = (*ancestors, self.resolve(url))
        for name in folders:
            is_loop = self.resolve(folder := f"{url.rstrip('/')}/{name}") in ancestors
            if not (is_loop or name.startswith(".")):
                below = self.contents(folder, "", recursive, scans, ancestors).files
                files |= {f"{name}/{path}": stat for path, stat in below.items()}
        return Contents(files, [])

    def files(self, url: str, recursive: bool) -> dict[str, Stat]:
        """Unlike `contents`, this enters no link, and passes over a folder that it may not read."""
        folders = islice(os.walk(url), None if recursive else 1)
        paths = (f"{folder}/{name}" for folder, _, names in folders for name in names)
        return {os.path.relpath(path, url): stat for path in paths if (stat := self._listed(path))}

    def _listed(self, path: str) -> Stat | None:
        return self.stat(path) or (DANGLING_LINK if Path(path).is_symlink() else None)

    def is_folder(self, url: str) -> bool:
        return Path(url).is_dir()

    def resolve(self, url: str) -> str:
        return os.path.realpath(url)

    def write(self, url: str, pieces: Iterable[bytes | memoryview]) -> None:
        """Write a file, but not atomically. A crash can truncate it, so callers keep checksums."""
        with Path(url).open("wb") as file:
            file.writelines(pieces)

    def make_folder(self, url: str) -> None:
        Path(url).mkdir(parents=True, exist_ok=True)

    def remove_files(self, urls: Iterable[str]) -> None:
        for url in urls:
            Path(url).unlink(missing_ok=True)

    def remove_folder(self, url: str) -> None:
        shutil.rmtree(url, ignore_errors=True)
        # What is left is a late worker's file, or has an error to show. NFS keeps the open files.
        if any(not left.name.startswith(".nfs") for left in Path(url).glob("*")):
            shutil.rmtree(url)

    def can_hold(self, url: str, size: int) -> bool:
        folder = next(folder for folder in Path(url).parents if folder.exists())
        # A folder that cannot be written is refused later, with that as the cause.
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
            try:
                probe.seek(size)  # writes nothing, yet fails past the file system's limit
            except OSError:
                return False
        return True

    def remedy(self, error: Exception) -> str | None:
        if not isinstance(error, OSError):
            return None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "Free some space there, then run the same command again."
        if error.errno == errno.EFBIG:
            return "Raise `ulimit -f`, or use a file system that takes larger files."
        return "Check the path and its permissions."


def starting_with(
    ordered: list[Any], prefix: str, key: Callable[[Any], str] | None = None
) -> slice:
    """Return the part of a list, sorted by its case-folded `key`, that starts with `prefix`."""
    first = bisect_left(ordered, prefix.casefold(), key=key)
    return slice(first, bisect_left(ordered, prefix.casefold() + "\U0010ffff", first, key=key))


def _folded_name(child: os.DirEntry[str]) -> str:
    return child.name.casefold()
