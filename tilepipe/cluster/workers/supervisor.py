"""Supervise a worker process, and restart it if it hangs or crashes.

A thread that is stuck in a GPU driver cannot be stopped, and a driver can crash its process. So the
worker tells its parent whenever it enters and leaves a driver call. If a call takes too long, the
parent kills the worker and starts another with that device quarantined.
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

from tilepipe.core.choices import DeviceChoice
from tilepipe.core.process_setup import child_environment
from tilepipe.devices.faults import Fault
from tilepipe.devices.watchdog import CHECK_SECONDS, DriverCall, HangTimer

_EXTERNAL_KILL_CODES = (-signal.SIGKILL, -signal.SIGTERM)  # exit codes that a driver does not cause
_QUICK_EXIT_SECONDS = 30
_MAX_QUICK_EXITS = 10  # in a row


class WorkerProcess:
    """This class runs `workers/main.py` in a subprocess, and restarts it when necessary.

    The two talk over the subprocess's standard streams, and the subprocess exits when they close.
    """

    def __init__(
        self,
        device: DeviceChoice,
        method: str | None,
        timeout: float,
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        """Start the process.

        If a resampling `method` is given, it initialises its device at once.
        """
        self.exit_code: int | None = None  # set once the process will not be restarted
        self._options = {"device": device, "method": method, "timeout": timeout}
        self._say = say
        self._environment = child_environment()
        self._faults: list[Fault] = []
        self._settings: dict[str, Any] | None = None
        self._devices, self._counted = 0, threading.Event()
        self._lock, self._stopping = threading.Lock(), False
        self._start()
        threading.Thread(target=self._keep_alive, name="supervisor", daemon=True).start()

    def count_devices(self) -> int:
        """Wait for the worker to report how many devices it found, and return that number."""
        self._counted.wait()
        return self._devices

    def join(self, settings: dict[str, Any]) -> None:
        """Send the worker its settings, which makes it join a scheduler.

        They go through standard input, so neither the scheduler nor a process list shows secrets.
        """
        with self._lock:
            self._settings = settings
            self._send_settings()

    def retire(self) -> None:
        """Ask the worker to leave its cluster gracefully."""
        with self._lock:
            self._stopping = True
            self._process.terminate()

    def kill(self) -> None:
        """Kill the worker without waiting. Its results are staged, so it has nothing to finish."""
        with self._lock:
            self._stopping = True
            self._process.kill()

    def stop(self) -> None:
        """Kill the worker, and wait a few seconds at most for it to exit."""
        self.kill()
        self._end()

    def _start(self) -> None:
        options = json.dumps(self._options | {"faults": self._faults})
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilepipe.cluster.workers.main", options],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._send_settings()

    def _send_settings(self) -> None:
        if self._settings and self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):  # the restarted process will be sent them
                self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")

    def _end(self) -> int:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver can block even a killed process
            return self._process.wait(5)
        return -signal.SIGKILL

    def _keep_alive(self) -> None:
        quick_exits = 0
        while self.exit_code is None:
            started = time.monotonic()
            fault, code = self._watch()
            quick_exits = quick_exits + 1 if time.monotonic() - started < _QUICK_EXIT_SECONDS else 0
            with self._lock:
                assert self._process.stdin
                self._process.stdin.close()
                # One job's worker is still needed if something else has retired it.
                is_needed = fault or code < 0 or (code == 0 and self._options["method"])
                if self._stopping or quick_exits == _MAX_QUICK_EXITS or not is_needed:
                    self.exit_code = code
                    break
                if fault:
                    self._faults.append(fault)
                    self._say(f"{fault.device_id}: {fault.reason}")
                self._say(f"A worker died ({exit_cause(code)}). Starting another.")
                self._start()
        self._counted.set()

    def _watch(self) -> tuple[Fault | None, int]:
        """Read the worker's messages until it exits, and kill it if a driver call takes too long.

        Return its device's fault, if there was one, and its exit code.
        """
        assert self._process.stdout
        call, unread, timer = None, b"", HangTimer()
        with self._process.stdout as pipe:
            while True:
                is_overdue = timer.is_overdue(call)
                if not select.select([pipe], [], [], 0 if is_overdue else CHECK_SECONDS)[0]:
                    if call and is_overdue:
                        return call.hang(), self._end()
                    continue
                if not (data := pipe.read(1 << 16)):
                    break
                *lines, unread = (unread + data).split(b"\n")
                for kind, value in map(json.loads, lines):
                    if kind == "using":
                        call = value and DriverCall(*value)
                    else:
                        self._devices = value
                        self._counted.set()
        code = self._end()  # it has its exit code by the time that its pipe closes
        if call and code and code not in _EXTERNAL_KILL_CODES:
            return call.fault(f"it crashed its worker ({exit_cause(code)})."), code
        return None, code


def exit_cause(code: int) -> str:
    return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
