"""Multipart uploads to S3, each noted in staging first: an orphan is unseen, and is billed."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress

from tilepipe.commit.staging import Staging
from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location, s3_code

_NOTES = "uploads"


def begin_upload(staging: Staging, output: Location, name: str) -> str:
    """`name` is below the output's path, or empty. Returns the upload's ID."""
    file, note = below(output, name), staging.folder / _NOTES / secrets.token_hex(8)
    note.write(json.dumps([name, _open_uploads(file)]).encode())
    return str(file.call("write", "create_multipart_upload")["UploadId"])


def complete_upload(file: Location, upload: str, parts: Sequence[object]) -> None:
    file.call(
        "write", "complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts}
    )


def abort_uploads(staging: Staging, output: Location) -> None:
    """Abort all that began since their key was noted: the reply with an ID may never have come."""
    notes = staging.folder / _NOTES
    found = notes.files()
    for name, earlier in (json.loads((notes / note).read()) for note in found):
        file = below(output, name)
        for upload in set(_open_uploads(file)) - set(earlier):
            with suppress(TilepipeError):  # completed meanwhile, or not ours to abort
                file.call("tidy", "abort_multipart_upload", UploadId=upload)
    notes.remove_files(found)


def below(output: Location, name: str) -> Location:
    return output / name if name else output


def _open_uploads(file: Location) -> list[str]:
    bucket, key = file.bucket_and_key.values()
    try:
        with file.explained("list the uploads to"):
            reply = file.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
    except TilepipeError as error:
        if s3_code(error) != "AccessDenied":  # a job must not fail for want of this right
            raise
        return []
    return [upload["UploadId"] for upload in reply.get("Uploads", ()) if upload["Key"] == key]
