"""Copy a COG's largest levels into its draft while the rest of the job is still being computed.

A level's place in the file depends on the sizes of the coarser ones, which are known only at the
end. So each level is written far out in a sparse file, row by row as its tiles are committed, and
at the end the file system cuts the holes out, which moves no data. ext4 and XFS can do that.

The draft is only ever a short cut. A level is kept if it is exactly the spans that the final layout
lists, and after any failure the file is assembled from the blobs in the ordinary way.
"""

import ctypes
import errno
import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tilepipe.commit.assemble import FileRange, assemble, split_segments
from tilepipe.commit.staging import StagedNode, Staging
from tilepipe.errors import TilepipeError
from tilepipe.formats.pyramid import Node, Pyramid
from tilepipe.formats.writer import ALIGNMENT, Segment, Span, TileIndex, segment_size
from tilepipe.io.location import Location

_LEVELS = 2  # the finest two hold 94% of the bytes
_RANGE_SIZE = 8 << 20
_THREADS = 4
_FALLOC_FL_COLLAPSE_RANGE = 8


class _Level:
    """This class puts one level's tiles in the file's order, as rows of its nodes are committed."""

    def __init__(self, level: int, nodes: Sequence[Node], start: int) -> None:
        self.level, self.start = level, start  # `start` is its offset in the sparse file
        self.spans: list[Span] = []  # those that have been given out to be written
        self.size = 0
        self._waiting: list[Span] = []
        self._rows: dict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            self._rows[node.square.top].append(node)
        self._tops = deque(sorted(self._rows))

    def advance(self, staged: dict[Node, StagedNode]) -> Iterator[tuple[int, list[Segment]]]:
        """Yield the ranges that can now be written, each with its offset in the sparse file."""
        while self._tops and all(node in staged for node in self._rows[self._tops[0]]):
            row = [staged[node] for node in self._rows[self._tops.popleft()]]
            index = TileIndex([(each.blob, each.tiles) for each in row], lambda _: iter(()))
            self._waiting += index.spans(index.at_level(self.level))
            size = sum(span.size for span in self._waiting)
            if size >= _RANGE_SIZE or (self.spans and not self._tops):
                yield from split_segments(self._waiting, _RANGE_SIZE, self.start + self.size)
                self.spans += self._waiting
                self.size, self._waiting = self.size + size, []


class EarlyDraft:
    """An early draft is a sparse file in staging, which threads of the client fill."""

    def __init__(
        self, file: Location, staging: Staging, pyramid: Pyramid, nodes: Sequence[Node]
    ) -> None:
        """Create the file, or raise OSError if its file system cannot cut holes out."""
        self.file, self._staging = file, staging
        file.path.write_bytes(bytes(2 * ALIGNMENT))
        _collapse(file.path, 0, ALIGNMENT)
        self._pool = ThreadPoolExecutor(_THREADS, "draft")
        self._writes: deque[Future[object]] = deque()
        # Any level but the finest fits in this, and so does all that lies before it.
        room = 8 * pyramid.tiles(0).pixels * pyramid.tile_size**2
        self._levels = [
            _Level(
                level,
                [node for node in nodes if node.level <= level < pyramid.parent_level(node)],
                (_LEVELS - level) * room,
            )
            for level in reversed(range(min(_LEVELS, pyramid.depth)))
        ]

    def advance(self, staged: dict[Node, StagedNode]) -> None:
        """Start writing the rows that `staged`, all the committed nodes, now completes."""
        for level in self._levels:
            for offset, segments in level.advance(staged):
                copy = FileRange(self.file, segments, offset)
                self._writes.append(self._pool.submit(assemble, self._staging, copy))
        while self._writes and self._writes[0].done():
            if self._writes.popleft().exception():
                self.discard()

    def finish(self, segments: Sequence[Segment]) -> Sequence[tuple[int, Iterable[Segment]]] | None:
        """Move the levels to their places in the file that `segments` make up.

        Return the runs of segments that are still to be written, each with its offset. Return None,
        and discard the draft, if it is of no use.
        """
        with suppress(OSError, TilepipeError, ValueError):  # the ordinary copy reports any fault
            for write in self._writes:
                write.result()
            missing, done, end, cut = [], 0, 0, 0
            for level in (level for level in self._levels if level.spans):
                first = segments.index(level.spans[0], done)
                if segments[first : first + len(level.spans)] != level.spans:
                    raise ValueError("other tiles were committed since")
                missing.append((end, segments[done:first]))
                place = end + sum(map(segment_size, segments[done:first]))
                _collapse(self.file.path, place, level.start - cut - place)
                done, end, cut = first + len(level.spans), place + level.size, level.start - place
            if missing:
                return [*missing, (end, segments[done:])]
        self.discard()
        return None

    def discard(self) -> None:
        """Stop writing for good, and delete the file with its folder."""
        self._levels = []
        self._pool.shutdown(cancel_futures=True)
        self._writes.clear()
        self.file.parent.remove_folder()


def _collapse(path: Path, offset: int, size: int) -> None:
    """Cut a range out of a file. This fails unless both its ends are at the edges of blocks."""
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    with path.open("r+b") as file:
        extent = ctypes.c_int64(offset), ctypes.c_int64(size)
        if fallocate(file.fileno(), _FALLOC_FL_COLLAPSE_RANGE, *extent):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
