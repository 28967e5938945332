"""Guess, before anything is planned, whether a job will be long enough for worker processes.

If they start at once, they are ready as planning ends. The plan still decides whether they work.
"""

import glob
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path

from tilepipe.config import Config
from tilepipe.core.process_setup import usable_cores

_MIN_CORES = 4  # with fewer, starting them only slows planning
_LONG_BYTES = 512 << 20
_WEIGHTS = {".tif": 1, ".tiff": 1, ".zip": 2}  # a zip holds more pixels for its size
_MAX_FILES = 5000


def looks_long(config: Config, *, overwrite: bool) -> bool:
    """Return whether a job will compute the whole of many local files, from nothing."""
    target = config.target
    if usable_cores() < _MIN_CORES or target.bounds or target.cutline or target.like:
        return False
    with suppress(OSError, ValueError):  # planning will report it
        if overwrite or not any(Path(output.path).exists() for output in config.outputs):
            paths = (it.path for it in config.sources if not (it.overviews or it.member))
            files = islice((file for path in paths for file in _files(path)), _MAX_FILES)
            sizes = (_WEIGHTS.get(it.suffix.lower(), 0) * it.stat().st_size for it in files)
            return any(total >= _LONG_BYTES for total in accumulate(sizes))
    return False


def _files(pattern: str) -> Iterator[Path]:
    if (path := Path(pattern)).is_dir():
        return path.rglob("*")
    return iter([path]) if path.exists() else map(Path, glob.iglob(pattern))  # noqa: PTH207
