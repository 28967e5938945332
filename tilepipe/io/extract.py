"""Bring the bytes of packed and remote files into scratch, or read them where they lie."""

import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilepipe.core.fingerprint import fingerprint
from tilepipe.io.entries import Entry, File, Member, identity
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import Block, ReadAt, blocks, file_reader, sliced, unpacked

OnWritten = Callable[[int], object]  # how many bytes of the main file are written


def whole_reader(entry: Entry, scratch: Scratch) -> ReadAt:
    """Any part of an entry. What can only be read in order is unpacked for that, once."""
    if isinstance(entry, File) and entry.has_ranges:
        return file_reader(entry)
    if isinstance(entry, Member) and entry.packing == "slice":
        return sliced(whole_reader(entry.archive, scratch), entry.start, entry.size)
    return copy_reader(entry, scratch)


def copy_reader(entry: Entry, scratch: Scratch) -> ReadAt:
    """Any part of an entry, from a copy in scratch."""

    def read_at(offset: int, size: int) -> bytes:
        with whole_file(entry, scratch) as path:
            return Location(str(path)).read(offset, offset + size)

    return read_at


@contextmanager
def whole_file(entry: Entry, scratch: Scratch) -> Iterator[Path]:
    """An entry by itself in scratch."""

    def fill(folder: Path) -> None:
        _write(_stream(entry, scratch), folder / "it")

    with scratch.holding(_key(entry), entry.size, fill) as folder:
        yield folder / "it"


def is_unpacked(entry: Entry, scratch: Scratch) -> bool:
    return scratch.has(_key(entry))


def relative_names(entries: tuple[Entry, ...]) -> dict[str, Entry]:
    """Entries by their paths below the folder that they share. No name can climb out of it."""
    paths = [posixpath.normpath("/" + entry.path.lstrip("/")) for entry in entries]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return {posixpath.relpath(p, shared): e for p, e in zip(paths, entries, strict=True)}


def _key(entry: Entry) -> str:
    return fingerprint(identity(entry), entry.path)


def extract(
    entry: Entry, path: Path, scratch: Scratch, tell: OnWritten | None = None, cores: int = 1
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not scratch.move_out(_key(entry), "it", path):  # planning may have had to fetch it
        _write(_stream(entry, scratch, cores), path, entry.size, tell)


def _stream(entry: Entry, scratch: Scratch, cores: int = 1) -> Iterator[Block]:
    if isinstance(entry, Member):
        step = entry.outermost.location.store.read_size
        return unpacked(entry, whole_reader(entry.archive, scratch), step, cores)
    if entry.has_ranges:
        return blocks(file_reader(entry), 0, entry.size)
    return entry.location.store.download(entry.location.address, entry.version)


def _write(
    stream: Iterator[Block], path: Path, size: int = 0, tell: OnWritten | None = None
) -> None:
    """A file that is read as it grows has its whole `size` from the start."""
    with path.open("wb") as file, ThreadPoolExecutor(1) as writer:

        def write(block: Block) -> None:
            file.write(block)
            if tell:
                file.flush()
                tell(file.tell())

        if tell:
            file.truncate(size)
        written: Future[Any] = writer.submit(int)
        for block in stream:  # each is written while the next inflates
            written.result()
            written = writer.submit(write, block)
        written.result()
        if file.tell() < size and tell:  # or what it lacks would be read as zeros
            file.truncate()
