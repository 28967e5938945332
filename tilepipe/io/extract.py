"""Copy compressed and remote files into scratch, or read them in place where that is possible."""

import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.interrupts import checkpoint
from tilepipe.io.entries import Entry, File, Member, as_utf8, identity
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import ReadAt, blocks, file_reader, sliced, unpacked

OnWritten = Callable[[int], object]  # called with the number of bytes written so far


def range_reader(entry: Entry, scratch: Scratch) -> ReadAt:
    """Return a function that reads any byte range of an entry.

    An entry that can only be read sequentially is copied to scratch, once, on the first read.
    """
    if isinstance(entry, File) and entry.has_ranges:
        return file_reader(entry)
    if isinstance(entry, Member) and entry.packing == "slice":
        return sliced(range_reader(entry.archive, scratch), entry.start, entry.size)

    def read_at(offset: int, size: int) -> bytes:
        with whole_file(entry, scratch) as path:
            return Location(str(path)).read(offset, offset + size)

    return read_at


@contextmanager
def whole_file(entry: Entry, scratch: Scratch) -> Iterator[Path]:
    """Yield the path of an unpacked copy of an entry in scratch, without its sidecars."""

    def fill(folder: Path) -> None:
        _write(_stream(entry, scratch), folder / "it")

    with scratch.holding(_key(entry), entry.size, fill) as folder:
        yield folder / "it"


def is_unpacked(entry: Entry, scratch: Scratch) -> bool:
    return scratch.has(_key(entry))


def relative_names(entries: tuple[Entry, ...]) -> dict[str, Entry]:
    """Return the entries keyed by their paths below their common folder, which none can escape."""
    paths = [posixpath.normpath("/" + entry.path.lstrip("/")) for entry in entries]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return {as_utf8(posixpath.relpath(p, shared)): e for p, e in zip(paths, entries, strict=True)}


def _key(entry: Entry) -> str:
    return fingerprint(identity(entry), entry.path)


def extract(entry: Entry, path: Path, scratch: Scratch, progress: OnWritten | None = None) -> None:
    """Write an entry's unpacked bytes to `path`, reusing a copy in scratch if there is one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not scratch.move_out(_key(entry), "it", path):  # planning may have had to fetch it
        _write(_stream(entry, scratch), path, entry.size, progress)


def _stream(entry: Entry, scratch: Scratch) -> Iterator[bytes]:
    if isinstance(entry, Member):
        step = entry.outermost.location.store.read_size
        return unpacked(entry, range_reader(entry.archive, scratch), step)
    if entry.has_ranges:
        return blocks(file_reader(entry), 0, entry.size)
    return entry.location.store.download(entry.location.address, entry.version)


def _write(
    stream: Iterator[bytes], path: Path, size: int = 0, progress: OnWritten | None = None
) -> None:
    """Write a stream to `path`, reporting progress to the callback if there is one.

    With a callback, the file may be read while it is written, so it gets its full `size` first.
    """
    with path.open("wb") as file, ThreadPoolExecutor(1) as writer:

        def write(block: bytes) -> None:
            file.write(block)
            if progress:
                file.flush()
                progress(file.tell())

        if progress:
            file.truncate(size)
        written: Future[Any] = writer.submit(int)
        for block in stream:  # each is written while the next inflates
            checkpoint()
            written.result()
            written = writer.submit(write, block)
        written.result()
        if file.tell() < size and progress:  # or the missing bytes would be read as zeros
            file.truncate()
