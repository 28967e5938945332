"""A path or a URL as one picklable value, through which the rest of tilepipe uses a store."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from tilepipe.errors import TilepipeError
from tilepipe.io.http import HttpStore
from tilepipe.io.local import LocalStore
from tilepipe.io.s3 import S3Store
from tilepipe.io.store import Contents, FolderScans, Stat, Store, WritableStore

# Options that may travel in tasks. All others are taken for secrets.
_PUBLIC_OPTIONS = {"anon", "endpoint_url", "requester_pays", "use_ssl"}
_PUBLIC_WITHIN = {
    "client_kwargs": {"endpoint_url", "region_name", "use_ssl", "verify"},
    "config_kwargs": {"connect_timeout", "read_timeout", "region_name", "retries", "s3"}
    | {"request_checksum_calculation", "response_checksum_validation", "signature_version"},
    "s3_additional_kwargs": {"ACL", "CacheControl", "ExpectedBucketOwner", "RequestPayer"}
    | {"BucketKeyEnabled", "SSEKMSKeyId", "ServerSideEncryption", "StorageClass", "Tagging"},
}

# Whole storage options, by token. They cannot be arguments, which pass through the scheduler. Local
# workers get this through a pipe; remote ones find it empty, and use their own credentials.
keyring: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True, slots=True)
class Location:
    """An absolute path or a URL, with what it takes to reach it. It holds no credentials."""

    url: str
    options: str = "{}"  # JSON
    token: str = ""  # into the keyring
    query: str = field(default="", repr=False)  # of a web address; never shown, as it may be signed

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
        query = ""
        if url.startswith(("http://", "https://")):
            url, _, query = url.partition("#")[0].partition("?")
        return cls(url.rstrip("/") or "/", json.dumps(public, sort_keys=True), token, query)

    @classmethod
    def given(cls, text: str | Path) -> Location:
        """Take a path as it was typed on the command line, or an address on S3."""
        return cls.of(str(text if str(text).startswith("s3://") else Path(text).absolute()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        return replace(self, url=f"{self.url.rstrip('/')}/{name}") if name else self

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
        """Only a location on disk has a path."""
        return Path(self.url)

    @property
    def address(self) -> str:
        """The store is asked for this, which is the URL with its query."""
        return f"{self.url}?{self.query}" if self.query else self.url

    @property
    def store(self) -> Store:
        return _store(self.url.partition("/")[0], self.options, self.token)

    def resolved(self) -> str:
        """Follow links, and end in a slash, so that all that lies within begins with the result."""
        return f"{self.store.resolve(self.url)}/"

    def stat(self) -> Stat | None:
        """Return None unless a file is here."""
        with self.explained("look at") as store:
            return store.stat(self.address)

    def is_folder(self) -> bool:
        with self.explained("look at") as store, suppress(FileNotFoundError):
            return store.is_folder(self.address)
        return False

    def contents(self, prefix: str, recursive: bool, scans: FolderScans) -> Contents:
        with self.explained("list") as store:
            return store.contents(self.address, prefix, recursive, scans)

    def files(self, *, recursive: bool = True) -> dict[str, Stat]:
        """Return the files in this folder, sorted by their paths below it. It need not exist."""
        with self.explained("list") as store, suppress(FileNotFoundError):
            return dict(sorted(store.contents(self.address, "", recursive, {}).files.items()))
        return {}

    def read(self, start: int = 0, end: int | None = None, version: str = "") -> bytes:
        with self.explained("read") as store:
            return store.read(self.address, start, end, version)

    def read_if_there(self, start: int = 0, end: int | None = None) -> bytes | None:
        with self.explained("read") as store, suppress(FileNotFoundError):
            return store.read(self.address, start, end, "")
        return None

    def write(self, *pieces: bytes | memoryview) -> None:
        with self.explained("write"):
            self._writable.write(self.url, pieces)

    def make_folder(self) -> None:
        with self.explained("create"):
            self._writable.make_folder(self.url)

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete these files below this folder. Names are never taken for patterns."""
        with self.explained("delete from"):
            self._writable.remove_files((self / name).url for name in names)

    def remove_folder(self) -> None:
        with self.explained("delete"):
            self._writable.remove_folder(self.url)

    def can_hold(self, size: int) -> bool:
        return self._writable.can_hold(self.url, size)

    def call_s3(self, method: str, **arguments: object) -> dict[str, Any]:
        """Write to this key with one of S3's own methods."""
        with self.explained("write") as store:
            return cast(S3Store, store).call(method, self.url, **arguments)

    @contextmanager
    def explained(self, action: str) -> Iterator[Store]:
        """Yield the store, and give its failures their place, cause and remedy."""
        store = self.store
        try:
            yield store
        except Exception as error:
            if not (remedy := store.remedy(error)):
                raise
            place = (action == "list" and getattr(error, "filename", None)) or self
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            message = f"{place}: cannot {action} it: {cause.rstrip('.')}. {remedy}"
            raise TilepipeError(message) from error

    @property
    def _writable(self) -> WritableStore:
        """The config refuses an output on the web."""
        return cast(WritableStore, self.store)


@cache
def _store(scheme: str, options: str, token: str) -> Store:
    if not scheme:
        return LocalStore()
    return (S3Store if scheme == "s3:" else HttpStore)(keyring.get(token) or json.loads(options))
