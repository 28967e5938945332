"""Time whole processes, with all their children."""

import os
import platform
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import rasterio


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # the most that the processes held resident together


def timed(words, cores=None, environment=None):
    """Run a command from a cold start, on the first `cores` cores."""
    os.sync()  # an earlier run's writing is not this one's cost
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    before, start = _children_cpu(), time.perf_counter()
    process = psutil.Popen(
        [str(word) for word in words],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | (environment or {}),
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    peak, ended = 0, threading.Event()

    def watch():
        nonlocal peak
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))

    threading.Thread(target=watch, daemon=True).start()
    _, status = os.waitpid(process.pid, 0)
    seconds = time.perf_counter() - start
    ended.set()
    if status:
        raise RuntimeError(f"{words} exited with {os.waitstatus_to_exitcode(status)}")
    return Timing(seconds, _children_cpu() - before, peak)


def median(timings):
    return sorted(timings)[len(timings) // 2]


def timed_baseline(words, cores=None):
    """Time `benchmarks.baseline`, less the start of Python, which GDAL itself does not need."""
    command = [sys.executable, "-m", "benchmarks.baseline"]
    idle, whole = median([timed(command) for _ in range(3)]), timed([*command, *words], cores)
    seconds, cpu_seconds = whole.seconds - idle.seconds, whole.cpu_seconds - idle.cpu_seconds
    return Timing(seconds, cpu_seconds, whole.peak_bytes)


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def hardware():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if "model name" in line), "")
    cores, gdal = len(os.sched_getaffinity(0)), rasterio.__gdal_version__
    return f"{cores} cores of {model}, Python {platform.python_version()}, rasterio's GDAL {gdal}"
