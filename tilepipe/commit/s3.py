"""Claim and publish an output on S3.

S3 has no locks, and a dead run cannot be told from a slow one. So the newer run takes over, and the
older one stops when it notices. Each multipart upload is recorded in staging before it begins,
because an unfinished one does not show in listings but is still billed.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from typing import cast

from tilepipe.commit.assemble import Copy, RunCopies, Upload, UploadPart, copy_here, split_segments
from tilepipe.commit.claim import Claim
from tilepipe.commit.destination_checks import being_published, record_publishing
from tilepipe.errors import TilepipeError
from tilepipe.formats.registry import all_formats
from tilepipe.formats.writer import FileLayout
from tilepipe.io.location import Location
from tilepipe.io.s3 import S3Store

_PART_SIZE = 64 << 20
_MAX_PARTS = 10_000  # S3's limit
_MAX_SCRUBBED = 10 * 10**9  # bytes; the bucket may be far from the client, and charge for them


class S3Claim(Claim):
    publishes_on_workers = True

    def publish(self, layouts: Sequence[FileLayout], run: RunCopies) -> None:
        old = self._check_replaceable()
        if layouts[0].name:
            self._upload_folder(layouts, old, run)
        else:
            self._upload(layouts, run)
            self._delete(old)  # the files of a folder that this file replaces

    def _upload_folder(self, layouts: Sequence[FileLayout], old: set[str], run: RunCopies) -> None:
        """Upload an output that is a folder, in place of the files `old`.

        S3 cannot rename. So the marker files, by which readers recognise the output, are deleted
        first and written last, and no reader sees a mixture of old and new files.
        """
        output, new = self.output, {layout.name for layout in layouts}
        deletable = old | being_published(output)
        record_publishing(output, deletable | new)
        self._delete(old)
        if output.stat():
            output.parent.remove_files([output.name])
        self._upload((layout for layout in layouts if not _is_marker(layout.name)), run)
        if deletable - new:  # the run that this one took over from may have had uploads under way
            self._delete(output.files().keys() & deletable - new)
        markers = [layout for layout in layouts if _is_marker(layout.name)]
        markers.sort(key=lambda marker: marker.name.count("/"), reverse=True)
        for _, same_depth in groupby(markers, lambda marker: marker.name.count("/")):
            copy_here(self.staging, map(self._whole_upload, same_depth))

    def _whole_upload(self, layout: FileLayout) -> Upload:
        return Upload(self.output / layout.name, list(layout.segments), self.token)

    def _upload(self, layouts: Iterable[FileLayout], run: RunCopies) -> None:
        owners: list[tuple[Location, str] | None] = []  # for each copy, its multipart upload

        def copies() -> Iterator[Copy]:
            for layout in layouts:
                if layout.size <= _PART_SIZE:
                    owners.append(None)
                    yield self._whole_upload(layout)
                    continue
                file, upload = self.output / layout.name, self._begin_multipart(layout.name)
                part_size = max(_PART_SIZE, -(-layout.size // _MAX_PARTS))
                for number, (_, part) in enumerate(split_segments(layout.segments, part_size), 1):
                    owners.append((file, upload))
                    yield UploadPart(file, part, upload, number)

        replies = defaultdict(list)
        for reply, owner in zip(run(copies()), owners, strict=True):
            if owner:
                replies[owner].append(reply)
        for (file, upload), parts in replies.items():
            self.confirm()
            listed = {"Parts": parts}
            file.call_s3("complete_multipart_upload", UploadId=upload, MultipartUpload=listed)

    def _begin_multipart(self, name: str) -> str:
        """Record a file's open uploads in staging, then start a new one and return its ID."""
        self.confirm()
        record = self.staging.folder / "uploads" / secrets.token_hex(8)
        record.write(json.dumps([name, _open_uploads(self.output / name)]).encode())
        return str((self.output / name).call_s3("create_multipart_upload")["UploadId"])

    def _delete(self, names: Iterable[str]) -> None:
        """Delete files of the output, starting with the marker files, from the top folder down.

        Otherwise a reader could mistake a deleted file for nodata.
        """

        def rank(name: str) -> tuple[bool, int]:
            return (False, name.count("/")) if _is_marker(name) else (True, 0)

        for _, batch in groupby(sorted(names, key=rank), rank):
            self.confirm()
            self.output.remove_files(batch)

    def _acquire(self, stack: ExitStack) -> None:
        self.staging.create(self.token)
        self._undo_publishing()

    def _undo_publishing(self) -> None:
        """Abort every multipart upload that began after its key was recorded in staging.

        Uploads are found by key, because the reply that held an upload's ID may have been lost.
        """
        records = self.staging.folder / "uploads"
        found = records.files()
        for name, earlier in (json.loads((records / record).read()) for record in found):
            for upload in set(_open_uploads(self.output / name)) - set(earlier):
                with suppress(TilepipeError):  # completed meanwhile, or not ours to abort
                    (self.output / name).call_s3("abort_multipart_upload", UploadId=upload)
        records.remove_files(found)

    def _scrub(self) -> None:
        if sum(blob.size for blob in self.staging.blobs.files().values()) <= _MAX_SCRUBBED:
            self.staging.scrub()


def _open_uploads(file: Location) -> list[str]:
    with file.wrap_errors("list the uploads to") as store:
        return cast(S3Store, store).open_uploads(file.url)


def _is_marker(name: str) -> bool:
    return any(name.rpartition("/")[2] in each.markers for each in all_formats().values())
