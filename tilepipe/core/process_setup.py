"""Settings for the processes that are tilepipe's own."""

import ctypes
import gc
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as glibc numbers them
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # these two are a container's
_MEMORY_QUOTA = Path("/sys/fs/cgroup/memory.max")


def tune_interpreter() -> None:
    # Threads that inflate or encode need the GIL for a moment between long calls. By default each
    # would wait 5 ms for it behind a thread that imports.
    sys.setswitchinterval(0.0005)
    # Importing makes a million objects and no garbage.
    gc.set_threshold(100_000)
    # OpenBLAS would start a spinning thread for each core, and we never call it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # rasterio would spend a third of a second importing it, for GDAL's S3, which we never use.
    sys.modules.setdefault("boto3", None)  # type: ignore[arg-type]
    # Have malloc keep buffers of a few MB. Faulting in fresh pages for each cost a third of a job.
    with suppress(AttributeError):  # not glibc
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)


def child_environment() -> dict[str, str]:
    """In which `python -P -m` imports what this process would."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def exit_with_parent() -> None:
    """End this process when its standard input closes, as it does however its parent ends."""
    threading.Thread(target=lambda: (sys.stdin.buffer.read(), os._exit(0)), daemon=True).start()


def line_to_parent() -> Callable[[object], None]:
    """Take standard output for lines of JSON. Whatever a driver prints goes to standard error."""
    descriptor = os.dup(1)
    os.dup2(2, 1)

    def send(value: object) -> None:
        with suppress(BrokenPipeError):  # the parent has died, and this process is about to
            os.write(descriptor, json.dumps(value).encode() + b"\n")

    return send


def usable_cores() -> int:
    """Without the third of a second that asking dask takes."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no quota
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def usable_memory() -> int:
    """In bytes, and likewise."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no quota
        memory = min(memory, int(_MEMORY_QUOTA.read_text()))
    return memory
