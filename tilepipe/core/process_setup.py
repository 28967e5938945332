"""Set up the processes that tilepipe owns, and find how many cores and bytes they may use."""

import ctypes
import gc
import json
import math
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from tilepipe.core import cgroups

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's parameter numbers for mallopt


def tune_interpreter() -> None:
    """Tune the GIL, the garbage collector, imports and malloc for the whole of this process."""
    # Threads that inflate or encode need the GIL for a moment between long calls. By default each
    # would wait 5 ms for it behind a thread that imports.
    sys.setswitchinterval(0.0005)
    # Imports create many objects and no garbage, so collect first after them, and then seldom.
    gc.set_threshold(500_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    # OpenBLAS would start a spinning thread for each core, and we never call it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would read the metadata of every installed package, in search of its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    # rasterio would spend a third of a second importing boto3 for GDAL's S3, which we never use.
    sys.modules.setdefault("boto3", None)  # type: ignore[arg-type]
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Have malloc keep buffers of a few MB. Faulting in fresh pages costs a third of a job."""
    with suppress(AttributeError):  # not glibc
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)


def child_environment() -> dict[str, str]:
    """Return an environment in which `python -P -m` imports the same modules as this process."""
    folders = (it for it in sys.path if it and isinstance(it, str))  # imports skip a `Path` too
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


def exit_with_parent() -> None:
    """End this process when its standard input closes, which happens however its parent ends."""
    threading.Thread(target=lambda: (sys.stdin.buffer.read(), os._exit(0)), daemon=True).start()


def pipe_to_parent() -> Callable[[object], None]:
    """Return a function that sends a value to the parent, as a line of JSON on standard output.

    All other output, such as what a driver prints, is redirected to standard error.
    """
    descriptor = os.dup(1)
    os.dup2(2, 1)

    def send(value: object) -> None:
        with suppress(BrokenPipeError):  # the parent has died, so this process will soon exit
            os.write(descriptor, json.dumps(value).encode() + b"\n")

    return send


def usable_cores() -> int:
    """Return how many cores this process may use, given its affinity and any cgroup quota.

    Asking dask instead would take a third of a second.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cpu_limit()))


def usable_memory() -> int:
    """Return the machine's memory in bytes, or the cgroup's limit if that is lower."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min(memory, cgroups.memory_limit()))
