"""The store for web servers, which cannot list folders and may not support range requests.

A URL's query is often a signature, so it is kept out of every message and chained error. That is
why this store builds its own error messages.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tilepipe.core.fingerprint import fingerprint
from tilepipe.errors import TilepipeError
from tilepipe.io.store import Contents, FolderScans, Stat, Store, source_changed

if TYPE_CHECKING:
    from requests import Response

UNSTAMPED = "-unstamped-"  # marks the version of a file with no ETag or Last-Modified

_TIMEOUT = 60  # seconds
_CONNECTIONS = 32
_BLOCK = 1 << 20
_DENIED, _ABSENT, _BUSY = (401, 403), (404, 410), (429, 500, 502, 503, 504)


class HttpStore(Store):
    def __init__(self, options: Mapping[str, Any]) -> None:
        from requests import Session
        from requests.adapters import HTTPAdapter
        from urllib3 import Retry

        self._headers = {"Accept-Encoding": "identity"} | options.get("headers", {})
        self._session = Session()
        retry = Retry(4, backoff_factor=0.1, status_forcelist=_BUSY, raise_on_status=False)
        for prefix in ("http://", "https://"):
            self._session.mount(prefix, HTTPAdapter(pool_maxsize=_CONNECTIONS, max_retries=retry))

    def stat(self, url: str) -> Stat:
        """Return a file's size and version.

        An absent file raises an error here, since only the server's response can say why.
        """
        with self._get(url, "0-0") as response:
            return self._stat(url, response)

    def probe(self, url: str) -> Stat | None:
        """Return a file's size and version, or None if it seems to be absent.

        A denial or an HTML page counts as absent, since buckets and some sites answer that way.
        """
        with self._get(url, "0-0", tolerated=(*_DENIED, *_ABSENT, 416)) as response:
            is_page = "text/html" in response.headers.get("Content-Type", "")
            return self._stat(url, response) if response.ok and not is_page else None

    def has_changed(self, url: str, seen: Stat) -> bool:
        """Return False, since each response was checked against the version when it arrived."""
        return False

    def read(self, url: str, start: int, end: int | None, version: str) -> bytes:
        if end is None:
            return b"".join(self.download(url, version))[start:]
        with self._get(url, f"{start}-{end - 1}") as response:
            if response.status_code != 206 or self._stat(url, response)[1:] != (version, True):
                raise source_changed(_redacted(url))
            return response.content

    def download(self, url: str, version: str) -> Iterator[bytes]:
        size = 0
        with self._get(url, None) as response:
            for block in _body(response):
                size += len(block)
                yield block
            if version and _version(size, url, response) != version:
                raise source_changed(_redacted(url))

    def contents(self, url: str, prefix: str, recursive: bool, scans: FolderScans) -> Contents:
        """Fail as a bucket does that may not be listed, so that callers probe for names."""
        raise TilepipeError(f"{_redacted(url)}: a web server lists nothing.") from PermissionError()

    def _stat(self, url: str, response: Response) -> Stat:
        has_ranges = response.status_code == 206
        length = response.headers.get("Content-Range" if has_ranges else "Content-Length", "")
        if (total := length.rpartition("/")[2]).isdigit():
            size = int(total)
            if has_ranges:
                _ = response.content  # so that the connection can be used again
        else:
            with self._get(url, None) as whole:
                has_ranges, size = False, sum(map(len, _body(whole)))
        return Stat(size, _version(size, url, response), has_ranges)

    @contextmanager
    def _get(
        self, url: str, byte_range: str | None, tolerated: tuple[int, ...] = ()
    ) -> Iterator[Response]:
        from urllib3.exceptions import HTTPError

        headers = self._headers | ({"Range": f"bytes={byte_range}"} if byte_range else {})
        try:
            with self._session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as it:
                if not (it.ok or it.status_code in tolerated):
                    raise _status_error(url, it)
                it.raw.headers.discard("Content-Encoding")  # see _body for why
                yield it
        except (OSError, HTTPError) as error:
            raise _connection_error(url, error) from None


def _body(response: Response) -> Iterator[bytes]:
    """Yield the bytes as they are stored, although servers label .gz files as encoded."""
    yield from response.raw.stream(_BLOCK, decode_content=False)


def _version(size: int, url: str, response: Response) -> str:
    stamp = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return f"{size}-{stamp}" if stamp else f"{size}{UNSTAMPED}{fingerprint(url.partition('?')[2])}"


def _redacted(url: str) -> str:
    return url.partition("?")[0]


def _connection_error(url: str, error: BaseException) -> TilepipeError:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    cause = getattr(error, "strerror", None) or type(error).__name__
    remedy = "Check the address and the network, then run the same command again."
    if untrusted := getattr(error, "verify_message", None):
        cause = f"its server's certificate is not trusted ({untrusted.rstrip('.')})"
        remedy = "If you trust its issuer, set REQUESTS_CA_BUNDLE to that issuer's certificate."
    return TilepipeError(f"{_redacted(url)}: cannot read it: {cause}. {remedy}")


def _status_error(url: str, response: Response) -> TilepipeError:
    remedy = "Run the same command again later."
    if response.status_code in _DENIED:
        remedy = "Check that the link has not expired, and any login in ~/.netrc."
    elif response.status_code < 500 and response.status_code != 429:
        remedy = "Check the address: on the web it must name one file, not a folder or a pattern."
    status = f"{response.status_code} {response.reason}"
    return TilepipeError(f"{_redacted(url)}: the server answers {status}. {remedy}")
