"""Share a machine's devices among its workers, with file locks.

A reservation spreads workers evenly over the devices, and lasts until the worker releases it. The
device lock gives one thread at a time the use of a device.
"""

import itertools
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import cast

import locket

from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.folders import temp_folder


def device_lock(identity: str) -> AbstractContextManager[object]:
    """Return the device's lock, which one thread on this machine holds at a time."""
    return cast(AbstractContextManager[object], locket.lock_file(_lock_file(identity, "lock")))


def reserve_device(identities: Sequence[str], until: ExitStack) -> int:
    """Reserve the device that has the fewest workers, and return its index in `identities`.

    The reservation is released when `until` closes.
    """
    for slot in itertools.count():
        for index, identity in enumerate(identities):
            with suppress(locket.LockError):
                slot_file = _lock_file(identity, f"seat{slot}")
                until.enter_context(locket.lock_file(slot_file, timeout=0))
                return index
    raise AssertionError("seats are unlimited")


def _lock_file(identity: str, role: str) -> Path:
    folder = temp_folder() / f"tilepipe-devices-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / f"{fingerprint(identity)}.{role}"
