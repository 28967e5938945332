"""A worker process, kept alive by its parent.

A thread that is stuck in a driver cannot be stopped, and a driver can crash its process. So the
worker tells its parent whenever it enters and leaves one, and the parent ends it if it stays too
long, and starts another that keeps away from the device.
"""

import json
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilepipe.core.device_choice import DeviceChoice
from tilepipe.core.process_setup import child_environment
from tilepipe.devices.discover import loader_settings, might_have_device
from tilepipe.devices.faults import Fault
from tilepipe.devices.watchdog import DriverCall

_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)  # exit codes that are no driver's doing
_SHORT_LIFE_SECONDS = 30
_MAX_SHORT_LIVES = 10  # in a row


class WorkerProcess:
    """Speaks with `worker_main` over its standard streams, and ends when they close."""

    def __init__(
        self,
        device: DeviceChoice,
        method: str | None,
        timeout: float,
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        """The worker readies its device for `method` at once, if one is given."""
        self.exit_code: int | None = None  # once it is not to be started again
        self._orders = {"device": device, "method": method, "timeout": timeout}
        self._say = say
        self._environment = child_environment()
        if might_have_device(device):
            self._environment |= loader_settings()
        self._faults: list[Fault] = []
        self._settings: dict[str, Any] | None = None
        self._devices, self._counted = 0, threading.Event()
        self._lock, self._stopping = threading.Lock(), False
        self._start()
        threading.Thread(target=self._keep_alive, name="supervisor", daemon=True).start()

    def count_devices(self) -> int:
        self._counted.wait()
        return self._devices

    def join(self, settings: dict[str, Any]) -> None:
        """Secrets go this way, where neither the scheduler nor a process list shows them."""
        with self._lock:
            self._settings = settings
            self._send_settings()

    def retire(self) -> None:
        """Have it leave its cluster in good order."""
        with self._lock:
            self._stopping = True
            self._process.terminate()

    def kill(self) -> None:
        """All that a worker has made is staged, so it has nothing to finish."""
        with self._lock:
            self._stopping = True
            self._process.kill()

    def stop(self) -> None:
        self.kill()
        self._end()

    def _start(self) -> None:
        orders = json.dumps(self._orders | {"faults": self._faults})
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilepipe.cluster.workers.main", orders],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._send_settings()

    def _send_settings(self) -> None:
        if self._settings and self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):  # its successor is sent them
                self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")

    def _end(self) -> int:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver can keep even a killed process
            return self._process.wait(5)
        return -signal.SIGKILL

    def _keep_alive(self) -> None:
        short_lives = 0
        while self.exit_code is None:
            born = time.monotonic()
            fault, code = self._watch()
            short_lives = short_lives + 1 if time.monotonic() - born < _SHORT_LIFE_SECONDS else 0
            with self._lock:
                assert self._process.stdin
                self._process.stdin.close()
                if self._stopping or short_lives == _MAX_SHORT_LIVES or not (fault or code < 0):
                    self.exit_code = code
                    break
                if fault:
                    self._faults.append(fault)
                    self._say(f"{fault.device_id}: {fault.reason}")
                self._say(f"A worker died ({_cause(code)}). Starting another.")
                self._start()
        self._counted.set()

    def _watch(self) -> tuple[Fault | None, int]:
        """Until the process has ended. Returns what its device did wrong, and its exit code."""
        assert self._process.stdout
        call, unread = None, b""
        with self._process.stdout as pipe:
            while True:
                patience = max(call.deadline - time.monotonic(), 0) if call else None
                if not select.select([pipe], [], [], patience)[0] and call:
                    return call.hang(), self._end()
                if not (heard := pipe.read(1 << 16)):
                    break
                *lines, unread = (unread + heard).split(b"\n")
                for kind, value in map(json.loads, lines):
                    if kind == "using":
                        call = value and DriverCall(*value)
                    else:
                        self._devices = value
                        self._counted.set()
        code = self._end()  # it has its exit code by the time that its pipe closes
        if call and code and code not in _FROM_OUTSIDE:
            return call.fault(f"it crashed its worker ({_cause(code)})."), code
        return None, code


def _cause(code: int) -> str:
    return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
