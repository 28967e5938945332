"""Errors meant for users: each message names the file or key, the cause and the remedy."""

from collections.abc import Callable, Iterator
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


# Notices are gathered as log records are, or every function of the planner would take a logger.
_on_notice: ContextVar[Callable[[str], None]] = ContextVar("on_notice", default=lambda text: None)


@contextmanager
def collect_notices(on_notice: Callable[[str], None] | None = None) -> Iterator[list[str]]:
    """Collect this thread's notices, each once, or hand them to `on_notice` as they come."""
    notices: list[str] = []
    token = _on_notice.set(on_notice or notices.append)
    try:
        yield notices
    finally:
        _on_notice.reset(token)
        notices[:] = dict.fromkeys(notices)


def notice(text: str) -> None:
    """Warn the user. Like an error, a notice names the file or key, the cause and the remedy."""
    _on_notice.get()(text)
