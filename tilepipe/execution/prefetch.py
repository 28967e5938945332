"""Unpack a job's first sources at once, while its workers are still starting.

Workers that share the scratch folder find them there. Errors are ignored here, because the task
that needs the source gets the same error, and reports it.
"""

from collections.abc import Sequence

from tilepipe.config import Run
from tilepipe.core.interrupts import ThreadPool
from tilepipe.core.process_setup import usable_cores
from tilepipe.execution.dispatch import first_to_unpack
from tilepipe.io.scratch import Scratch
from tilepipe.model.plan import Chunk
from tilepipe.sources.unpack import unpack

_THREAD_BYTES = 256 << 20  # of a memory limit; a thread uses about a quarter


def prefetch(run: Run, chunks: Sequence[Chunk], scratch: Scratch, *, by_rows: bool) -> ThreadPool:
    """Start unpacking within the limits that `run` sets, and return the pool that does it."""
    each = [run.threads, run.memory_limit and run.memory_limit // _THREAD_BYTES]
    limits = [limit * (run.workers or 1) for limit in each if limit is not None]
    cores = max(min([usable_cores() - 1, *limits]), 1)
    pool = ThreadPool(cores, "unpack")
    for raster in first_to_unpack(chunks, cores, by_rows=by_rows):
        pool.submit(unpack, raster, scratch)
    return pool
