"""When a process is inside a driver, for whoever must end it if it never comes out."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilepipe.core.device_choice import DEVICE_TIMEOUT
from tilepipe.devices.faults import Fault, Unit


class Use(NamedTuple):
    deadline: float  # by time.monotonic, which a machine's processes share
    seconds: float
    name: str
    identity: str

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self.deadline

    def fault(self, reason: str) -> Fault:
        return Fault(*Unit.here(self.name, self.identity), reason)

    def hang(self) -> Fault:
        return self.fault(f"it gave no answer in {self.seconds:g} s (`run.device_timeout`).")


class Watch:
    def __init__(self, tell: Callable[[Use | None], None] = lambda use: None) -> None:
        """`tell` is given `pressing` whenever that may have changed."""
        self.seconds: float = DEVICE_TIMEOUT
        self.pressing: Use | None = None  # the use that must end soonest
        self._tell = tell
        self._uses: list[Use] = []
        self._lock = threading.Lock()

    @contextmanager
    def using(self, unit: Unit) -> Iterator[None]:
        use = Use(time.monotonic() + self.seconds, self.seconds, unit.name, unit.identity)
        self._note(self._uses.append, use)
        try:
            yield
        finally:
            self._note(self._uses.remove, use)

    def _note(self, change: Callable[[Use], None], use: Use) -> None:
        with self._lock:
            change(use)
            self.pressing = min(self._uses, default=None)
            self._tell(self.pressing)
