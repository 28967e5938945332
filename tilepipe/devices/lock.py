"""Who may use a device: seats share devices out, and a lock takes turns on one."""

import itertools
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tilepipe.core.fingerprint import fingerprint
from tilepipe.io.locks import locked


class DeviceLock:
    """Held by one thread on this machine at a time."""

    def __init__(self, identity: str) -> None:
        self._path = _lock_file(identity, "lock")
        self._threads = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._threads, locked(self._path):
            yield


def reserve_device(identities: Sequence[str], until: ExitStack) -> int:
    """The index of the device with the fewest workers, counting this one until `until` closes."""
    for seat in itertools.count():
        for index, identity in enumerate(identities):
            with suppress(BlockingIOError):
                until.enter_context(locked(_lock_file(identity, f"seat{seat}"), wait=False))
                return index
    raise AssertionError("seats are unlimited")


def _lock_file(identity: str, role: str) -> Path:
    folder = Path(tempfile.gettempdir()) / f"tilepipe-devices-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / f"{fingerprint(identity)}.{role}"
