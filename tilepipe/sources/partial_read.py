"""Let a raw file's first rows be read while the rest is unpacked.

Their CRC has not been checked yet, so each attempt at unpacking has a name. What is read from one
counts only once that very attempt has ended well.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tilepipe.io.extract import OnWritten
from tilepipe.io.scratch import Scratch
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers import reader_for_driver

SMALLEST = 32 << 20  # bytes; less is unpacked before a worker could start on it
_NAME_BYTES = 16
_STEP = 1 << 16  # a note is the attempt's name, and a byte longer for each step that is written
_POLL_SECONDS = 0.01


class Attempt(NamedTuple):
    name: str
    written: int  # bytes


def can_read_early(raster: Raster) -> bool:
    can_map = reader_for_driver(raster.driver).can_map(raster)
    return raster.needs_unpacking and can_map and raster.files[0].size >= SMALLEST


@contextmanager
def unpack_attempt(raster: Raster, scratch: Scratch) -> Iterator[OnWritten]:
    (path := _note(raster, scratch)).unlink(missing_ok=True)
    with path.open("wb", buffering=0) as note:
        note.write(secrets.token_hex(_NAME_BYTES // 2).encode())
        yield lambda written: note.truncate(_NAME_BYTES + written // _STEP)


def latest_attempt(raster: Raster, scratch: Scratch) -> Attempt:
    with suppress(FileNotFoundError), _note(raster, scratch).open("rb") as note:
        if name := note.read(_NAME_BYTES).decode():
            return Attempt(name, (os.fstat(note.fileno()).st_size - _NAME_BYTES) * _STEP)
    return Attempt("", 0)


def wait_for_rows(raster: Raster, scratch: Scratch, rows: int) -> str | None:
    """The attempt that has written so many. None once none is under way."""
    # Whatever the file's layout, the later rows take at least this much of its end.
    needed = raster.files[0].size - 4 * raster.grid.width * (raster.grid.height - rows)
    while scratch.is_making(raster.key):
        if (attempt := latest_attempt(raster, scratch)).written >= needed:
            return attempt.name
        time.sleep(_POLL_SECONDS)
    return None


def _note(raster: Raster, scratch: Scratch) -> Path:
    return scratch.draft(raster.key).with_suffix(".attempt")
