"""What a format must provide. The planner, the graph and the stores know no more of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights
from tilepipe.formats.pyramid import Pyramid
from tilepipe.formats.reading import StoredTile
from tilepipe.io.location import Location

# An encoded tile, and where it lies in a staged blob. Staged work holds these as they are.
TILE = np.dtype([(name, "<u4") for name in ("level", "row", "col", "start", "size", "crc")])
Tiles = NDArray[np.void]

# float32 through TIFF's predictor 3 and zlib, between its size and its last four bytes again.
TIFF_DEFLATE = "tiff deflate"


class Span(NamedTuple):
    """Staged bytes."""

    blob: str
    start: int
    size: int
    crc: int


Segment = bytes | Span
ReadSpans = Callable[[Sequence[Span]], Iterator[memoryview]]


def segment_size(segment: Segment) -> int:
    return segment.size if isinstance(segment, Span) else len(segment)


class FileLayout(NamedTuple):
    """How to assemble one file."""

    name: str  # below the output's path; empty if the output is this file
    size: int
    segments: Iterable[Segment]


class TileIndex:
    """Every tile that is not wholly void, by level, row and column."""

    def __init__(self, parts: Sequence[tuple[str, Tiles]], read: ReadSpans) -> None:
        self.read = read  # for a format whose layout depends on the bytes of its tiles
        self._blobs = [blob for blob, _ in parts]
        tiles = np.concatenate([np.empty(0, TILE), *(tiles for _, tiles in parts)])
        owners = np.repeat(np.arange(len(parts)), [len(tiles) for _, tiles in parts])
        order = np.lexsort((tiles["col"], tiles["row"], tiles["level"]))
        self.tiles: Tiles = tiles[order]
        self._owners = owners[order]

    def at_level(self, level: int) -> NDArray[np.intp]:
        """Positions in `tiles`, row by row."""
        return np.flatnonzero(self.tiles["level"] == level)

    def as_staged(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        """These positions, blob by blob and from the start of each."""
        return positions[np.lexsort((self.tiles["start"][positions], self._owners[positions]))]

    def spans(self, positions: Iterable[int]) -> Iterator[Span]:
        for at in positions:
            yield Span(self._blobs[self._owners[at]], *self.tiles[at].item()[3:])


class Palette(Protocol):
    @property
    def step(self) -> float:
        """Heights are rounded to multiples of this."""

    def restored(self, stored: Heights, originals: Heights) -> Heights:
        """Undo filling, rounding and clamping, wherever they account for what was stored."""


class Writer(Protocol):
    """A frozen value: it travels to workers with each task."""

    @property
    def location(self) -> Location: ...

    @property
    def pyramid(self) -> Pyramid: ...

    @property
    def codec(self) -> str:
        """The name of what `encode` does, if a back end may do it instead. Otherwise empty."""

    @property
    def palette(self) -> Palette | None:
        """A format that stores heights as colours has a palette, and then holds no voids."""

    def signature(self) -> list[object]:
        """The settings that decide its bytes."""

    def check(self, pixels: int) -> None:
        """Raise if the format cannot hold this job, in which up to `pixels` have a height."""

    def encode(self, tile: Heights) -> bytes:
        """A whole tile of settled heights, as it will lie in the output."""

    def file_layouts(self, index: TileIndex, fingerprint: str) -> Iterator[FileLayout]:
        """The output's files, which must hold `fingerprint`."""

    def finished_fingerprint(self) -> str | None:
        """That of the complete output at its location, if there is one."""

    def stored_tiles(self) -> Iterator[StoredTile]:
        """Read the whole finished output. Raises if its structure is broken."""

    def read_tile(self, level: int, row: int, col: int) -> Heights | None:
        """From the finished output. None for a tile that was left out."""
