"""Copy staged bytes into an output's files. Doing any of it twice is harmless."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tilepipe.commit.staging import Staging
from tilepipe.core.threads import in_parallel
from tilepipe.errors import TilepipeError
from tilepipe.formats.writer import Segment, Span, segment_size
from tilepipe.io.location import Location
from tilepipe.io.s3 import etag, s3_code

_THREADS = 4  # for what the client writes itself

_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NotImplemented")


@dataclass(frozen=True, slots=True)
class FileRange:
    """Of a local file, whose folder exists."""

    location: Location
    segments: Sequence[Segment]
    offset: int

    def write(self, pieces: list[bytes | memoryview], staging: Staging) -> None:
        # In one write, for threads take turns at a file. Unlike bytes, numpy joins without the GIL.
        whole = np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces])
        with self.location.explained("write"):
            # Not truncated: a second attempt must never undo the first, even for a moment.
            descriptor = os.open(self.location.path, os.O_WRONLY | os.O_CREAT, 0o666)
            with os.fdopen(descriptor, "wb") as file:
                file.seek(self.offset)
                file.write(whole.data)
                file.flush()
                if sys.platform == "linux":  # start it on its way to the disk, and do not wait
                    os.posix_fadvise(descriptor, self.offset, whole.size, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True, slots=True)
class Upload:
    """A whole file, to S3."""

    location: Location
    segments: Sequence[Segment]
    token: bytes  # of the run's claim

    def write(self, pieces: list[bytes | memoryview], staging: Staging) -> None:
        body = b"".join(pieces)
        # However late these arrive, they cannot replace what a newer run has written.
        if self._put(body, staging, IfNoneMatch="*"):
            return
        if (old := self.location.stat()) and self._put(body, staging, IfMatch=etag(old.version)):
            return
        staging.confirm(self.token)
        self.location.write(body)  # the store takes no conditions, or this task ran twice

    def _put(self, body: bytes, staging: Staging, **condition: str) -> bool:
        staging.confirm(self.token)
        try:
            self.location.call_s3("put_object", Body=body, **condition)
        except TilepipeError as error:
            if s3_code(error) not in _TAKEN:
                raise
            return False
        return True


@dataclass(frozen=True, slots=True)
class UploadPart:
    """Of a multipart upload to S3."""

    location: Location
    segments: Sequence[Segment]
    upload: str
    number: int

    def write(self, pieces: list[bytes | memoryview], staging: Staging) -> dict[str, object]:
        part = {"PartNumber": self.number}
        body = b"".join(pieces)
        reply = self.location.call_s3("upload_part", UploadId=self.upload, Body=body, **part)
        return {"ETag": reply["ETag"], **part}


Copy = FileRange | Upload | UploadPart
# This does the copies, or has workers do them, and returns their replies in order.
RunCopies = Callable[[Iterable[Copy]], list[object]]


def assemble(staging: Staging, copy: Copy) -> object:
    staged = staging.read([segment for segment in copy.segments if isinstance(segment, Span)])
    pieces = [next(staged) if isinstance(each, Span) else each for each in copy.segments]
    return copy.write(pieces, staging)


def assemble_from_afar(staging: Staging, copy: Copy) -> object:
    """On a shared disk, the client's syncing need not reach what this machine has cached."""
    reply = assemble(staging, copy)
    if isinstance(copy, FileRange):
        with copy.location.explained("write"):
            sync(copy.location.path)
    return reply


def sync(path: Path) -> None:
    """Of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_here(staging: Staging, copies: Iterable[Copy]) -> list[object]:
    """Do the copies in this process, and return their replies in order."""
    return list(in_parallel(partial(assemble, staging), copies, _THREADS))


def split_segments(segments: Iterable[Segment], least: int) -> Iterator[tuple[int, list[Segment]]]:
    """Runs of at least `least` bytes, but for the last, each with its offset."""
    run: list[Segment] = []
    offset = size = 0
    for segment in segments:
        run.append(segment)
        size += segment_size(segment)
        if size >= least:
            yield offset, run
            run, offset, size = [], offset + size, 0
    if run:
        yield offset, run
