"""Files on disk, on S3 and on the web, behind one picklable value."""

from __future__ import annotations

import errno
import json
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tilepipe.errors import TilepipeError

# Options that may travel in tasks. All others are taken for secrets.
_PUBLIC_OPTIONS = {"anon", "endpoint_url", "requester_pays", "use_ssl"}
_PUBLIC_WITHIN = {
    "client_kwargs": {"endpoint_url", "region_name", "use_ssl", "verify"},
    "config_kwargs": {"connect_timeout", "read_timeout", "region_name", "retries", "s3"}
    | {"request_checksum_calculation", "response_checksum_validation", "signature_version"},
    "s3_additional_kwargs": {"ACL", "CacheControl", "ExpectedBucketOwner", "RequestPayer"}
    | {"BucketKeyEnabled", "SSEKMSKeyId", "ServerSideEncryption", "StorageClass", "Tagging"},
}
_S3_CONFIG = {"retries": {"mode": "standard", "total_max_attempts": 6}, "max_pool_connections": 64}
_BODY_ATTEMPTS = 5  # botocore's retries end where a reply's body begins
_DELETE_BATCH = 1000  # S3's limit

# Whole storage options by token. Local workers are handed this; remote ones find it empty,
# and use their own credentials.
keyring: dict[str, dict[str, Any]] = {}


class Stat(NamedTuple):
    size: int
    version: str  # changes whenever the content does


@dataclass(frozen=True, slots=True)
class Location:
    """An absolute path or a URL, with what it takes to reach it. It holds no secret."""

    url: str
    options: str = "{}"  # JSON
    token: str = ""  # into the keyring

    @classmethod
    def of(cls, url: str, storage_options: Mapping[str, Any] | None = None) -> Location:
        options = dict(storage_options or {})
        public = {key: options[key] for key in options.keys() & _PUBLIC_OPTIONS}
        for key in options.keys() & _PUBLIC_WITHIN:
            if not isinstance(within := options[key], dict):
                raise TilepipeError(f"{url}: `storage_options.{key}` must hold keys and values.")
            public[key] = {name: within[name] for name in within.keys() & _PUBLIC_WITHIN[key]}
        token = ""
        if public != options:
            known = (token for token, held in keyring.items() if held == options)
            token = next(known, None) or secrets.token_hex(8)
            keyring[token] = options
        return cls(url.rstrip("/") or "/", json.dumps(public, sort_keys=True), token)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        return replace(self, url=f"{self.url.rstrip('/')}/{name}")

    @property
    def protocol(self) -> str:
        return self.url.partition("://")[0] if not self.is_local else "file"

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return replace(self, url=self.url.rpartition("/")[0] or "/")

    @property
    def path(self) -> Path:
        """Of a local location."""
        return Path(self.url)

    @property
    def bucket_and_key(self) -> dict[str, str]:
        """Of a location on S3, as S3's calls take them."""
        bucket, _, key = self.url.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    @property
    def fs(self) -> Any:
        return _file_system(self.protocol, self.options, self.token)

    def stat(self) -> Stat | None:
        """None unless a file is here."""
        with self.explained("look at"):
            try:
                info = self.fs.info(self.url)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return _stat(info) if info["type"] == "file" else None

    def files(self, depth: int | None = None) -> dict[str, Stat]:
        """The files below this folder, by relative path and in its order."""
        with self.explained("list"):
            try:
                found = self.fs.find(self.url, maxdepth=depth, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return {}
            prefix = self.url.removeprefix("s3://").rstrip("/") + "/"
            # A listing describes a link itself, not the file behind it.
            infos = {n: self.fs.info(n) if i.get("islink") else i for n, i in found.items()}
        return {
            name.removeprefix(prefix): _stat(info)
            for name, info in sorted(infos.items())
            if info["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        }

    def read(self, start: int | None = None, end: int | None = None, version: str = "") -> bytes:
        """Given the `version` of an earlier `Stat`, S3 serves that content or nothing."""
        with self.explained("read"):
            if self.protocol == "s3":
                return self._get_object(start, end, version)
            data: bytes = self.fs.cat_file(self.url, start=start, end=end)
        return data

    def write(self, *pieces: bytes | memoryview) -> None:
        """Store a file. On disk a crash can leave it short: callers keep checksums."""
        if not self.is_local:
            self.call("write", "put_object", Body=b"".join(pieces))
            return
        with self.explained("write"), self.path.open("wb") as file:
            file.writelines(pieces)

    def call(self, action: str, method: str, **arguments: object) -> dict[str, Any]:
        """One of S3's methods, on this key. `action` is for the message, should it fail."""
        with self.explained(action):
            return dict(self.fs.call_s3(method, **self.bucket_and_key, **arguments))

    def make_folder(self) -> None:
        if self.is_local:
            with self.explained("create"):
                self.path.mkdir(parents=True, exist_ok=True)

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete these files below this folder. Names are never taken for patterns."""
        files = (self / name for name in names)
        with self.explained("delete from"):
            if self.is_local:
                for file in files:
                    file.path.unlink(missing_ok=True)
                return
            while keys := [{"Key": f.bucket_and_key["Key"]} for f in islice(files, _DELETE_BATCH)]:
                bucket = self.bucket_and_key["Bucket"]
                reply = self.fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys})
                if failures := reply.get("Errors"):
                    raise PermissionError(failures[0]["Message"])

    def remove_folder(self) -> None:
        if not self.is_local:
            self.remove_files(self.files())
            return
        shutil.rmtree(self.path, ignore_errors=True)
        if self.path.exists():  # a straggler added a file meanwhile, or there is a cause to tell
            with self.explained("delete"):
                shutil.rmtree(self.path)

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        """Give storage failures their place, cause and remedy."""
        try:
            yield
        except Exception as error:
            if not _is_storage_error(error):
                raise
            if action == "read" and s3_code(error) == "PreconditionFailed":
                raise changed(self) from error
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            cause = cause.rstrip(".")
            remedy = self._remedy(error)
            raise TilepipeError(f"{self}: cannot {action} it: {cause}. {remedy}") from error

    def _get_object(self, start: int | None, end: int | None, version: str) -> bytes:
        """As s3fs's `cat_file`, which takes no condition, and asks for the size first."""
        from fsspec.asyn import sync
        from s3fs.core import _error_wrapper as retried

        fs, arguments = self.fs, self.bucket_and_key
        if end is not None and end <= (start or 0):
            return b""
        if start or end:
            arguments["Range"] = f"bytes={start or 0}-{end - 1 if end else ''}"
        if version:
            arguments["IfMatch"] = etag(version)

        async def fetch() -> bytes:
            with self.explained("read"):  # so that a request out of retries gets no more
                reply = await fs._call_s3("get_object", **arguments)
            try:
                return bytes(await reply["Body"].read())
            finally:
                reply["Body"].close()

        return bytes(sync(fs.loop, retried, fetch, retries=_BODY_ATTEMPTS))

    def _remedy(self, error: Exception) -> str:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return "Free some space there, then run the same command again."
        if getattr(error, "errno", None) == errno.EFBIG:
            return "Write to a store that takes larger files, or set `sheet_size`."
        if self.is_local:
            return "Check the path and its permissions."
        if type(error).__name__ == "NoCredentialsError":
            return (
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, here and on "
                "remote workers; a public bucket needs `storage_options: {anon: true}`."
            )
        if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
            return "Check the credentials; a public bucket needs `storage_options: {anon: true}`."
        if isinstance(error, FileNotFoundError):
            return "Check the address, and that its bucket exists."
        return "Check the address and the network, then run the same command again."


def changed(source: Location) -> TilepipeError:
    return TilepipeError(
        f"{source}: it changed while the job ran. "
        "Run the same command again: only the chunks that read it are redone."
    )


def etag(version: str) -> str:
    """Of a `Stat` from S3, as its conditions take it."""
    return f'"{version.partition("-")[2]}"'


def s3_code(error: BaseException | None) -> str:
    """S3's own name for the failure behind an error, if there is one."""
    while error and not isinstance(getattr(error, "response", None), dict):
        error = error.__cause__
    return str(getattr(error, "response", {}).get("Error", {}).get("Code", ""))


@cache
def _file_system(protocol: str, options: str, token: str) -> Any:
    import fsspec

    if protocol == "file":
        return fsspec.filesystem(protocol)
    # A cached listing would hide other workers' writes.
    settings: dict[str, Any] = (keyring.get(token) or json.loads(options)) | {
        "use_listings_cache": False
    }
    if protocol != "s3":
        return fsspec.filesystem(protocol, **settings)
    settings["config_kwargs"] = deepcopy(_S3_CONFIG | settings.get("config_kwargs", {}))
    try:
        fs = fsspec.filesystem(protocol, **settings)
        fs.retries = 1  # its own would multiply botocore's
        fs.connect()
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        unknown = re.search(r"unexpected keyword argument ('.*?')", str(error))
        raise TilepipeError(
            f"storage_options: {f's3fs has no option {unknown[1]}' if unknown else error}. "
            "The usual ones are anon, endpoint_url, key, secret, token, profile, requester_pays "
            "and `client_kwargs: {region_name: ...}`."
        ) from error
    return fs


def _stat(info: Mapping[str, Any]) -> Stat:
    stamp = info.get("ETag") or info.get("mtime") or info.get("Last-Modified")
    return Stat(info["size"], f"{info['size']}-{str(stamp).strip(chr(34))}")


def _is_storage_error(error: Exception) -> bool:
    kinds: list[type[Exception]] = [OSError]
    # These are slow to import, and can only have raised if something else imported them.
    if botocore := sys.modules.get("botocore.exceptions"):
        kinds += [botocore.BotoCoreError, botocore.ClientError]
    if aiohttp := sys.modules.get("aiohttp"):
        kinds.append(aiohttp.ClientError)
    return isinstance(error, tuple(kinds))
