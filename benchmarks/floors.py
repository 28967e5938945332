"""The least that each stage of a job could take on this machine, measured bare."""

import os
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from isal import isal_zlib

from benchmarks.timing import timed

_LIBRARIES = "numpy, pydantic, pyproj, rasterio, distributed"
_STEP = 16 << 20


def floors(archives, output, folder, cores=None):
    """In seconds of one core, but for the start and the disk."""
    size, inflating = _inflating(archives[0])
    size, written = size * len(archives), output.stat().st_size
    quiet = "import gc, sys; gc.disable(); sys.modules['boto3'] = None"
    start = [sys.executable, "-c", f"{quiet}; import os, {_LIBRARIES}; os._exit(0)"]
    copying, caching = _copying(), _writing(folder, min(written, 1 << 30), sync=False)
    seconds = {
        "import the libraries": timed(start, cores).seconds,
        "inflate": inflating * len(archives),
        "cache the sources": caching * size,
        "copy the sources once": copying * size,
        "cache the output": caching * written,
        "sync the output": _writing(folder, written, sync=True) * written,
    }
    return {name: round(each, 2) for name, each in seconds.items()}


def _inflating(archive):
    """Its largest member's size, and ISA-L's seconds for it."""
    with zipfile.ZipFile(archive) as listing:
        member = max(listing.infolist(), key=lambda info: info.file_size)
        listing.open(member)  # which leaves the file at its data
        packed = memoryview(listing.fp.read(member.compress_size))
    inflater, start = isal_zlib.decompressobj(-15), time.perf_counter()
    size = sum(
        len(inflater.decompress(packed[at : at + (1 << 20)]))
        for at in range(0, len(packed), 1 << 20)
    )
    assert size == member.file_size
    return size, time.perf_counter() - start


def _copying():
    """Seconds a byte, between arrays too large for a cache."""
    source, target = np.ones((2, 256 << 20), np.uint8)
    start = time.perf_counter()
    target[:] = source
    return (time.perf_counter() - start) / source.size


def _writing(folder, size, sync):
    """Seconds a byte: for one thread into the page cache, or for eight onto the disk."""
    noise, offsets = np.random.default_rng(0).bytes(_STEP), range(0, size, _STEP)
    os.sync()
    with (folder / "floor").open("wb") as file, ThreadPoolExecutor(8 if sync else 1) as pool:

        def write(offset):
            os.pwrite(file.fileno(), noise, offset)
            if sync:
                os.fsync(file.fileno())

        start = time.perf_counter()
        list(pool.map(write, offsets))
        seconds = time.perf_counter() - start
    (folder / "floor").unlink()
    return seconds / (len(offsets) * _STEP)
