"""Tell the user how a run is going."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, TextIO

from tilepipe.core.humanize import duration

Phase = Literal["computing", "publishing", "finished", "failed", "stopped"]


class ChunkState(IntEnum):
    """Of a chunk. It is running once a worker has it, and failed until another has."""

    WAITING = 0
    RUNNING = 1
    DONE = 2
    FAILED = 3


if TYPE_CHECKING:
    from rich.progress import Progress as RichProgress

    from tilepipe.core.grid import Window
    from tilepipe.devices.faults import DeviceId

_SECONDS_BETWEEN_LINES = 5
_MAX_WARNINGS = 40


class Monitor:
    """A monitor follows each chunk and device. This one ignores them; the dashboard's does not."""

    def mark(self, square: "Window", state: ChunkState) -> None: ...

    def update(self, phase: Phase, threads: Mapping["DeviceId", int]) -> None:
        """`threads` says how many feed each device that is at work now."""


class Progress:
    """Says nothing. Its subclasses do."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def begin(self, total: int, done: int) -> None:
        """In chunks."""

    def advance(self, pixels: int) -> None:
        """By one chunk."""

    def end(self) -> None: ...


class Quiet(Progress):
    """Warnings only."""

    _warnings = 0

    def warn(self, text: str) -> None:
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            _print(f"Warning: {text}", sys.stderr)
        elif self._warnings == _MAX_WARNINGS + 1:
            _print("Warning: there are more. --report lists them all.", sys.stderr)


class Lines(Quiet):
    """A plain line now and then, for logs."""

    def say(self, text: str) -> None:
        _print(text, sys.stdout)

    def begin(self, total: int, done: int) -> None:
        self._total, self._resumed, self._done, self._pixels = total, done, done, 0
        self._began = self._shown = time.monotonic()

    def advance(self, pixels: int) -> None:
        self._done += 1
        self._pixels += pixels
        seconds = max(time.monotonic() - self._began, 1e-3)
        left = seconds / (self._done - self._resumed) * (self._total - self._done)
        rate = self._pixels / seconds / 1e6
        self._show(f"{self._done}/{self._total} chunks, {rate:.3g} Mpx/s, {duration(left)} left")

    def _show(self, status: str) -> None:
        if self._done == self._total or time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES:
            self._shown = time.monotonic()
            self.say(f"{self._done / self._total:4.0%}  {status}")


class Bar(Lines):
    """A live bar, for terminals. While it shows, rich prints other lines above it."""

    _bar: "RichProgress | None" = None

    def begin(self, total: int, done: int) -> None:
        from rich import progress

        super().begin(total, done)
        columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
        self._bar = progress.Progress(*columns, refresh_per_second=5)
        self._task = self._bar.add_task(f"{done}/{total} chunks", total=total, completed=done)
        self._bar.start()

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show(self, status: str) -> None:
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=status)


def for_console() -> Progress:
    return Bar() if sys.stdout.isatty() else Lines()


def _print(text: str, stream: TextIO) -> None:
    with suppress(BrokenPipeError):  # a reader that has left is no reason to stop the job
        print(text, file=stream, flush=True)
