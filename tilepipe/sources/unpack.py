"""Bring packed and remote files into scratch."""

import posixpath
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from tilepipe.core.fingerprint import fingerprint
from tilepipe.io.entries import Entry, File, Member, identity, unchanged
from tilepipe.io.gdal import RAW_DRIVERS
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import Block, ReadAt, blocks, file_reader, sliced, unpacked
from tilepipe.sources.partial_read import OnWritten, can_read_early, latest_attempt, unpack_attempt
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers import sequential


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


@contextmanager
def on_disk(raster: Raster, scratch: Scratch, cores: int = 1) -> Iterator[Path]:
    """The raster's main file in scratch, among its sidecars, all their CRCs checked."""
    names = relative_names(raster.files)
    main, slow = next(iter(names)), sequential.is_slow(raster.driver)

    def fill(folder: Path) -> None:
        growing = unpack_attempt(raster, scratch) if can_read_early(raster) else nullcontext()
        with unchanged(raster.files), growing as tell:
            for name, entry in names.items():
                # GDAL would parse a CRS that nobody asks it for, at 30 ms for each new thread.
                is_idle = raster.driver in RAW_DRIVERS and name.lower().endswith(".prj")
                if name != main and not is_idle:
                    _copy(entry, folder / name, scratch)
            _copy(names[main], folder / main, scratch, tell, cores)
        if slow:
            sequential.in_place(raster, folder / main)

    with scratch.holding(raster.key, raster.size, fill) as folder:
        yield folder / main


def unpack(raster: Raster, scratch: Scratch, cores: int = 1) -> str:
    """Ahead of its readers. Returns the attempt that ended well, if it could be read growing."""
    with on_disk(raster, scratch, cores):
        return latest_attempt(raster, scratch).name


def relative_names(entries: tuple[Entry, ...]) -> dict[str, Entry]:
    """Entries by their paths below the folder that they share. No name can climb out of it."""
    paths = [posixpath.normpath("/" + entry.path.lstrip("/")) for entry in entries]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return {posixpath.relpath(p, shared): e for p, e in zip(paths, entries, strict=True)}


def _key(entry: Entry) -> str:
    return fingerprint(identity(entry), entry.path)


def _copy(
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
