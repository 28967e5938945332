"""Let a raw file's first rows be read while the rest is still being unpacked.

The file's CRC has not been checked at that point, so each attempt to unpack it gets a random name.
Data read from an attempt is valid only once that same attempt has succeeded.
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

MIN_BYTES = 32 << 20  # bytes; a smaller file is unpacked before a worker could start on it
_NAME_BYTES = 16
_STEP = 1 << 16  # bytes; a progress file is the attempt's name plus one byte per step written
_POLL_SECONDS = 0.01


class Attempt(NamedTuple):
    name: str
    written: int  # bytes


def allows_partial(raster: Raster) -> bool:
    """Return whether a raster can be read while it is still being unpacked."""
    can_map = reader_for_driver(raster.driver).can_map(raster)
    return raster.needs_unpacking and can_map and raster.files[0].size >= MIN_BYTES


@contextmanager
def unpack_attempt(raster: Raster, scratch: Scratch) -> Iterator[OnWritten]:
    """Start a new attempt, and yield a callback that records how many bytes it has written."""
    (path := _progress_path(raster, scratch)).unlink(missing_ok=True)
    with path.open("wb", buffering=0) as file:
        file.write(secrets.token_hex(_NAME_BYTES // 2).encode())
        yield lambda written: file.truncate(_NAME_BYTES + written // _STEP)


def latest_attempt(raster: Raster, scratch: Scratch) -> Attempt:
    """Return the latest attempt to unpack a raster. Its name is "" if there has been none."""
    with suppress(FileNotFoundError), _progress_path(raster, scratch).open("rb") as file:
        if name := file.read(_NAME_BYTES).decode():
            return Attempt(name, (os.fstat(file.fileno()).st_size - _NAME_BYTES) * _STEP)
    return Attempt("", 0)


def wait_for_rows(raster: Raster, scratch: Scratch, rows: int) -> str | None:
    """Wait until the first `rows` rows are unpacked, and return the name of that attempt.

    Return None if no attempt is running, or once the attempt ends.
    """
    # In any layout, the remaining rows fill at least 4 bytes a pixel at the end of the file.
    needed = raster.files[0].size - 4 * raster.grid.width * (raster.grid.height - rows)
    while scratch.is_making(raster.key):
        if (attempt := latest_attempt(raster, scratch)).written >= needed:
            return attempt.name
        time.sleep(_POLL_SECONDS)
    return None


def _progress_path(raster: Raster, scratch: Scratch) -> Path:
    return scratch.draft(raster.key).with_suffix(".attempt")
