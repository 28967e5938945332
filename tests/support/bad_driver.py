"""Stand-ins for drivers that misbehave, laid over the real one.

Each takes a function that sets attributes: pytest's in this process, `setattr` in a worker's.
"""

import ctypes
import itertools
import os
import resource
import signal
import sys
import time
from pathlib import Path

import pyopencl as cl

from tilepipe.kernels.opencl.backend import OpenClBackend
from tilepipe.kernels.opencl.deflate import Deflater

# These are real crashes, as a driver's LLVM may have a handler that swallows a signal once.
_STOPS = {
    "hang": lambda: time.sleep(1000),
    "SIGABRT": os.abort,
    "SIGSEGV": lambda: ctypes.string_at(1),
    "SIGKILL": lambda: signal.raise_signal(signal.SIGKILL),
}


def for_workers(folder, *calls):
    """A folder for PYTHONPATH, which has worker processes call these: (name, arguments...)."""
    # This keeps what PYTHONPATH held before, but behind us, as Debian has a sitecustomize too.
    lines = ["import sys", f"sys.path[:0] = {[str(folder / 'driver'), *sys.path]!r}"]
    lines += ["if any('worker' in word for word in sys.orig_argv[1:4]):"]
    lines += ["    from tests.support import bad_driver"]
    lines += [f"    bad_driver.{name}(setattr, *{rest!r})" for name, *rest in calls]
    (folder / "driver").mkdir(exist_ok=True)
    (folder / "driver/sitecustomize.py").write_text("\n".join(lines))
    return str(folder / "driver")


def one_device(patch):
    """It is a real GPU if there is one, whatever other platforms there are."""
    listed = cl.Platform.get_devices

    def only(platform):
        devices = [device for each in cl.get_platforms() for device in listed(each)]
        best = max(devices, key=lambda it: it.get_info(cl.device_info.TYPE) & cl.device_type.GPU)
        return [device for device in listed(platform) if device == best]

    patch(cl.Platform, "get_devices", only)


def passes_for_a_gpu(patch):
    patch(cl.Device, "type", cl.device_type.GPU)


def miscompiles(patch, right, wrong):
    program = cl.Program

    def altered(context, text):
        return program(context, text.replace(right, wrong))

    patch(cl, "Program", altered)


def has_no_memory(patch):
    buffer = cl.Buffer
    patch(cl, "Buffer", lambda context, flags, *_, **__: buffer(context, flags, 1 << 60))


def fails_its_events(patch):
    patch(cl.Event, "command_execution_status", -5)


def goes_wrong_after(patch, launches, metres=30):
    """Past the self-test, which is the first launch."""
    warp, count = OpenClBackend.warp, itertools.count()

    def wrong(backend, launch):
        warp(backend, launch)
        if next(count) > launches:
            launch.out[:] += metres

    patch(OpenClBackend, "warp", wrong)


def garbles_tiles_after(patch, chunks):
    run, count = Deflater._run, itertools.count()

    def garbled(deflater, levels, nodata):
        if next(count) > chunks:
            levels, deflater._tiles_until_check = levels._replace(heights=levels.heights + 1), 0
        return run(deflater, levels, nodata)

    patch(Deflater, "_run", garbled)


def stops_in(patch, call, how, after=0, once=None):
    """`once` names a file that marks it as done, for processes to come."""
    owner = cl.CommandQueue if call == "finish" else cl
    original, count = getattr(owner, call), itertools.count()

    def stop(*arguments, **options):
        if next(count) >= after and not (once and Path(once).exists()):
            if once:
                Path(once).touch()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _STOPS[how]()
        return original(*arguments, **options)

    patch(owner, call, stop)


def first_device_lies(patch):
    warp, seen = OpenClBackend.warp, []

    def wrong(backend, launch):
        warp(backend, launch)
        seen.append(backend)
        launch.out[:] += 30 * (backend is seen[0])

    patch(OpenClBackend, "warp", wrong)
