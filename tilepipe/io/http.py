"""Files on web servers, which list nothing, and may not send parts of a file.

A URL's query is often a signature. It is kept out of every message and chained error.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from tilepipe.core.fingerprint import fingerprint
from tilepipe.errors import TilepipeError
from tilepipe.io.entries import File
from tilepipe.io.location import Location, keyring

if TYPE_CHECKING:
    import requests

UNSTAMPED = "-unstamped-"  # in the version of a file whose server would not show a change

_TIMEOUT_SECONDS = 60
_CONNECTIONS = 32
_BLOCK = 1 << 20
_DENIED, _ABSENT = (401, 403), (404, 410)


def serves(location: Location) -> bool:
    return location.protocol in ("http", "https")


def look_at(location: Location, query: str) -> File:
    with _response(location, query, "0-0") as response:
        return _file(location, query, response)


def probe(location: Location, query: str) -> File | None:
    """A sidecar, if it is there. Buckets deny what they lack, and some sites answer with a page."""
    with _response(location, query, "0-0", tolerated=(*_DENIED, *_ABSENT, 416)) as response:
        if not response.ok or "text/html" in response.headers.get("Content-Type", ""):
            return None
        return _file(location, query, response)


def read(file: File, start: int, end: int) -> bytes:
    with _response(file.location, file.query, f"{start}-{end - 1}") as response:
        if response.status_code != 206 or _file(file.location, file.query, response) != file:
            raise changed(file)
        return response.content


def download(file: File) -> Iterator[bytes]:
    size = 0
    with _response(file.location, file.query, None) as response:
        for block in _body(response):
            size += len(block)
            yield block
        if _version(size, file.query, response) != file.version:
            raise changed(file)


def changed(file: File) -> TilepipeError:
    return TilepipeError(
        f"{file}: it has changed since the job was planned. "
        "Once nothing is writing to it, run the same command again."
    )


def _file(location: Location, query: str, response: requests.Response) -> File:
    has_ranges = response.status_code == 206
    length = response.headers.get("Content-Range" if has_ranges else "Content-Length", "")
    if (total := length.rpartition("/")[2]).isdigit():
        size = int(total)
        if has_ranges:
            _ = response.content  # so that the connection can be used again
    else:
        with _response(location, query, None) as whole:
            has_ranges, size = False, sum(map(len, _body(whole)))
    return File(location, size, _version(size, query, response), query, has_ranges)


def _body(response: requests.Response) -> Iterator[bytes]:
    """As stored: servers label .gz files as encoded."""
    yield from response.raw.stream(_BLOCK, decode_content=False)


def _version(size: int, query: str, response: requests.Response) -> str:
    stamp = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return f"{size}-{stamp}" if stamp else f"{size}{UNSTAMPED}{fingerprint(query)}"


@contextmanager
def _response(
    location: Location, query: str, part: str | None, tolerated: tuple[int, ...] = ()
) -> Iterator[requests.Response]:
    from urllib3.exceptions import HTTPError

    headers = {"Accept-Encoding": "identity"} | keyring.get(location.token, {}).get("headers", {})
    headers |= {"Range": f"bytes={part}"} if part else {}
    url = f"{location}?{query}" if query else str(location)
    try:
        with _session().get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as it:
            if not (it.ok or it.status_code in tolerated):
                raise _refusal(location, it)
            it.raw.headers.discard("Content-Encoding")  # see _body
            yield it
    except (OSError, HTTPError) as error:
        root: BaseException = error
        while earlier := root.__cause__ or root.__context__:
            root = earlier
        cause = getattr(root, "strerror", None) or type(root).__name__
        remedy = "Check the address and the network, then run the same command again."
        if untrusted := getattr(root, "verify_message", None):
            cause = f"its server's certificate is not trusted ({untrusted.rstrip('.')})"
            remedy = "If you trust its issuer, set REQUESTS_CA_BUNDLE to that issuer's certificate."
        raise TilepipeError(f"{location}: cannot read it: {cause}. {remedy}") from None


def _refusal(location: Location, response: requests.Response) -> TilepipeError:
    remedy = "Run the same command again later."
    if response.status_code in _DENIED:
        remedy = "Check that the link has not expired, and any login in ~/.netrc."
    elif response.status_code < 500 and response.status_code != 429:
        remedy = "Check the address: on the web it must name one file, not a folder or a pattern."
    status = f"{response.status_code} {response.reason}"
    return TilepipeError(f"{location}: the server answers {status}. {remedy}")


@cache
def _session() -> requests.Session:
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    busy = (429, 500, 502, 503, 504)
    retry = Retry(4, backoff_factor=0.1, status_forcelist=busy, raise_on_status=False)
    session = requests.Session()
    for prefix in ("http://", "https://"):
        session.mount(prefix, HTTPAdapter(pool_maxsize=_CONNECTIONS, max_retries=retry))
    return session
