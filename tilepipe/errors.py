"""Errors meant for users: each message names the file or key, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class TilepipeError(Exception):
    """The job failed on the way."""

    exit_code = 1


class Refused(TilepipeError):
    """The job was refused before it started."""

    exit_code = 2


@contextmanager
def before_start() -> Iterator[None]:
    """Turn failures into refusals: the same fault is one or the other by when it is met."""
    try:
        yield
    except Refused:
        raise
    except TilepipeError as error:
        raise Refused(str(error)) from error


class DamagedStaging(TilepipeError):
    """Staged work failed its checksum, and has been removed."""


_notices: ContextVar[list[str]] = ContextVar("heard")


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Collect this thread's notices, each once."""
    notices: list[str] = []
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)


def notice(text: str) -> None:
    """Like an error's message, it names the file or key, the cause and the remedy."""
    if (notices := _notices.get(None)) is not None and text not in notices:
        notices.append(text)
