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


class Damaged(TilepipeError):
    """Staged work failed its checksum, and has been removed."""


_heard: ContextVar[list[str]] = ContextVar("heard")


@contextmanager
def listening() -> Iterator[list[str]]:
    """Collect this thread's notices, each once."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def notice(text: str) -> None:
    """Like an error's message, it names the file or key, the cause and the remedy."""
    if (heard := _heard.get(None)) is not None and text not in heard:
        heard.append(text)
