"""Make an output appear whole: it is assembled out of sight, and one step shows it."""

import os
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby

from tilepipe.commit.assemble import Copy, FileRange, Upload, UploadPart, assemble, sync
from tilepipe.commit.claim import Claim
from tilepipe.commit.destination_checks import MARKERS, being_published, record_publishing
from tilepipe.commit.multipart import begin_upload, below, complete_upload
from tilepipe.commit.staging import Staging
from tilepipe.formats.writer import FileLayout, Segment, Span, Writer, segment_size
from tilepipe.io.location import Location

# Does the copies, or has workers do them. Returns what they gave back, in order.
RunCopies = Callable[[Iterable[Copy]], list[object]]

_RANGE_SIZE = 16 << 20
_PART_SIZE = 64 << 20
_MAX_PARTS = 10_000  # S3's limit
_THREADS = 4  # for what the client writes itself


def publish(writer: Writer, file_layouts: Iterator[FileLayout], run: RunCopies) -> None:
    """Should this fail, the claim undoes what it can."""
    claim = Claim.on(writer.location)
    claim.confirm_sources()
    if writer.location.is_local:
        _publish_on_disk(claim, file_layouts, run)
    elif writer.markers:
        _upload_folder(claim, list(file_layouts), run)
    else:
        old = claim.replaceable()
        _upload(claim, file_layouts, run)
        _delete(claim, old)  # a store that this file replaces


def _publish_on_disk(claim: Claim, file_layouts: Iterator[FileLayout], run: RunCopies) -> None:
    output = claim.output
    # A name of its own, so that a straggler from an earlier try cannot write into it.
    drafts = claim.staging.folder / f"draft-{secrets.token_hex(4)}"
    draft, folders = drafts / "new", set[Location]()
    own: list[Copy] = []  # with nothing staged in them, so no work for a worker

    def copies() -> Iterator[Copy]:
        for layout in file_layouts:
            file = below(draft, layout.name)
            if file.parent not in folders:
                file.parent.make_folder()
                folders.add(file.parent)
            for offset, segments in _cut(layout.segments, _RANGE_SIZE):
                if any(isinstance(segment, Span) for segment in segments):
                    yield FileRange(file, segments, offset)
                else:
                    own.append(FileRange(file, segments, offset))

    run(copies())
    copy_here(claim.staging, own)
    with output.explained("write"):
        # Or a power cut could leave a whole-looking file of zeros.
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(sync, [draft.path, *draft.path.rglob("*")]))
        claim.replaceable()
        if os.path.lexists(claim.set_aside):  # its successor is in place, or it would be back
            claim.set_aside.rename(drafts.path / "older")
        if os.path.lexists(output.path) and (draft.path.is_dir() or output.path.is_dir()):
            output.path.rename(claim.set_aside)
        draft.path.replace(output.path)
        sync(output.parent.path)
        if os.path.lexists(claim.set_aside):  # so that it is never put back half deleted
            claim.set_aside.rename(drafts.path / "old")


def _upload_folder(claim: Claim, file_layouts: Sequence[FileLayout], run: RunCopies) -> None:
    """S3 cannot rename. With its markers gone first and written last, a reader sees no mixture."""
    output, new = claim.output, {layout.name for layout in file_layouts}
    old = claim.replaceable()
    deletable = old | being_published(output)
    record_publishing(output, deletable | new)
    _delete(claim, old)
    if output.stat():
        output.parent.remove_files([output.name])
    _upload(claim, (layout for layout in file_layouts if not _is_marker(layout.name)), run)
    if deletable - new:  # the run that this one took over from may have had uploads under way
        _delete(claim, output.files().keys() & deletable - new)

    markers = [
        Upload(output / r.name, list(r.segments), claim.token)
        for r in file_layouts
        if _is_marker(r.name)
    ]
    markers.sort(key=lambda marker: _depth(marker.location.url), reverse=True)
    for _, same_depth in groupby(markers, lambda marker: _depth(marker.location.url)):
        copy_here(claim.staging, same_depth)


def _upload(claim: Claim, file_layouts: Iterable[FileLayout], run: RunCopies) -> None:
    owners: list[tuple[Location, str] | None] = []  # for each copy, its multipart upload

    def copies() -> Iterator[Copy]:
        for layout in file_layouts:
            file = below(claim.output, layout.name)
            if layout.size <= _PART_SIZE:
                owners.append(None)
                yield Upload(file, list(layout.segments), claim.token)
                continue
            claim.confirm()
            upload = begin_upload(claim.staging, claim.output, layout.name)
            cuts = _cut(layout.segments, max(_PART_SIZE, -(-layout.size // _MAX_PARTS)))
            for number, (_, segments) in enumerate(cuts, 1):
                owners.append((file, upload))
                yield UploadPart(file, segments, upload, number)

    parts = defaultdict(list)
    for reply, owner in zip(run(copies()), owners, strict=True):
        if owner:
            parts[owner].append(reply)
    for (file, upload), replies in parts.items():
        claim.confirm()
        complete_upload(file, upload, replies)


def _delete(claim: Claim, names: Iterable[str]) -> None:
    """Markers first, from the top down, so that no reader takes a lost file for a void."""

    def rank(name: str) -> tuple[bool, int]:
        return (False, _depth(name)) if _is_marker(name) else (True, 0)

    for _, batch in groupby(sorted(names, key=rank), rank):
        claim.confirm()
        claim.output.remove_files(batch)


def copy_here(staging: Staging, copies: Iterable[Copy]) -> list[object]:
    """As `RunCopies`, in this process."""
    replies: list[object] = []
    with ThreadPoolExecutor(_THREADS, "assemble") as pool:
        under_way: deque[Future[object]] = deque()
        for copy in copies:
            under_way.append(pool.submit(assemble, staging, copy))
            if len(under_way) > 2 * _THREADS:
                replies.append(under_way.popleft().result())
        return replies + [each.result() for each in under_way]


def _cut(segments: Iterable[Segment], least: int) -> Iterator[tuple[int, list[Segment]]]:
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


def _is_marker(name: str) -> bool:
    return name.rpartition("/")[2] in MARKERS


def _depth(name: str) -> int:
    return name.count("/")
