"""The PROJ operations that a plan has chosen, their grid files, and where a process finds those.

Pipelines name grids without a folder, so that they mean the same on every machine.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pyproj import Transformer

from tilepipe.errors import TilepipeError

_GRIDS = re.compile(r"(?<=grids=)\S+")
_copies: dict[str, str] = {}  # paths, by digest


class GridFile(NamedTuple):
    name: str  # as pipelines spell it
    digest: str
    path: str  # on the client


def grid_names(pipeline: str) -> list[str]:
    """Those that it cannot do without."""
    names = (name for listed in _GRIDS.findall(pipeline) for name in listed.split(","))
    return [name for name in dict.fromkeys(names) if name != "null" and name[0] != "@"]


def keep_copy(digest: str, content: bytes) -> str:
    """Use `content` for that grid from now on. Returns where it is kept."""
    if digest not in _copies:
        (path := Path(_folder().name, digest)).write_bytes(content)
        _copies[digest] = str(path)
    return _copies[digest]


@lru_cache(maxsize=256)
def transformer(pipeline: str, grids: Sequence[GridFile] = ()) -> Transformer:
    paths = {grid.name: _copies.get(grid.digest, grid.path) for grid in grids}
    for path in paths.values():
        if not Path(path).exists():
            raise TilepipeError(f"{path}: this grid file is gone. Put it back, and run again.")
    return Transformer.from_pipeline(
        _GRIDS.sub(lambda at: ",".join(paths.get(n, n) for n in at[0].split(",")), pipeline)
    )


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="tilepipe-grids-")


class Operation(NamedTuple):
    pipeline: str  # easting first; empty if there is nothing to do
    name: str
    accuracy: float | None  # metres
    grids: tuple[GridFile, ...] = ()

    @property
    def is_ballpark(self) -> bool:
        return "ballpark" in self.name.lower()


class DatumShift(NamedTuple):
    """A height becomes `gain` times itself, plus what the pipeline makes of zero at its place."""

    pipeline: str  # from the layer's CRS
    grids: tuple[GridFile, ...]
    gain: float
    pipeline_unit: float  # both in metres
    height_unit: float

    def signature(self) -> list[object]:
        return [self.pipeline, [grid.digest for grid in self.grids], *self[2:]]
