"""List and test every device that a job could use on this machine, for `tilepipe devices`."""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from tilepipe.core.process_setup import child_environment

_UNKNOWN: dict[str, Any] = {"name": "OpenCL", "kind": "opencl", "is_gpu": False}
_UNKNOWN |= dict.fromkeys(("driver", "memory_bytes", "pixels_per_second", "fault"))


def probe_devices(seconds: float) -> Iterator[dict[str, Any]]:
    """Test each OpenCL device and then the CPU, and yield the facts about each.

    An OpenCL device has `seconds` to answer. The CPU has no time limit.
    """
    number, count = 0, 1
    while number < count:
        facts = _run_trial(str(number), seconds)
        count = facts.pop("count", 0)
        if facts:
            yield _UNKNOWN | facts
        number += 1
    yield _UNKNOWN | {"name": "CPU", "kind": "cpu"} | _run_trial("cpu", None)


def _run_trial(which: str, seconds: float | None) -> dict[str, Any]:
    """Run `probe.py` in a child process, and return what it reported and any hang or crash."""
    command = [sys.executable, "-P", "-m", "tilepipe.devices.probe", which]
    environment = child_environment()
    facts: dict[str, Any] = {}
    try:
        result = subprocess.run(command, capture_output=True, timeout=seconds, env=environment)
    except subprocess.TimeoutExpired as error:
        output, facts["fault"] = error.stdout or b"", f"it gave no answer in {seconds:g} s."
    else:
        output, code = result.stdout, result.returncode
        if code:
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = signal.strsignal(-code) if code < 0 else last_line or f"exit code {code}"
            facts["fault"] = f"it crashed ({cause})."
    for line in output.splitlines():
        facts |= json.loads(line)
    return facts
