"""Work out how many threads and how much memory a worker gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tilepipe.core.process_setup import usable_cores
from tilepipe.errors import Refused, notice
from tilepipe.warp.resample import WINDOW_PIXELS

if TYPE_CHECKING:
    from tilepipe.config import Run
    from tilepipe.model.plan import Plan

_MIN_CACHE_BYTES = 32 << 20
_IDLE_BYTES = 400 << 20  # the libraries, GDAL's cache and the least of ours
_SOURCE_ARRAYS = 4  # for `product: source`
_HOLE_ARRAYS = 5  # each of a chunk with its margin
_THREADS_PER_REMOTE_CORE = 3  # while some wait for the network, others can use the core


class Needs(NamedTuple):
    """These are the things that decide how much memory one of a job's threads needs."""

    chunk_size: int
    product_arrays: int = 0  # of a chunk's size. Outputs are made in turn, so they share these
    hole_margin: int = 0  # pixels around a chunk that may be warped to fill its holes

    @classmethod
    def of(cls, plan: Plan) -> Needs:
        margins = (it.margin + it.hole_limit.reach for it in plan.layers if it.hole_limit)
        arrays = plan.halo + _SOURCE_ARRAYS * bool(plan.numbers)
        return cls(plan.chunks[0].square.width, arrays, max(margins, default=0))

    @property
    def thread_bytes(self) -> int:
        """Return the most memory that one thread needs.

        Any job needs a source window and a tile beneath it, two layers of a chunk, and their
        encoding.
        """
        pixels = 2 * WINDOW_PIXELS + (4 + self.product_arrays) * self.chunk_size**2
        if margin := self.hole_margin:
            pixels += _HOLE_ARRAYS * (self.chunk_size + 2 * margin) ** 2
        return 4 * pixels

    @property
    def least_bytes(self) -> int:
        """Return the memory that a worker needs to run one thread."""
        return _IDLE_BYTES + self.thread_bytes


def worker_size(
    run: Run, needs: Needs, workers: int, total: int, *, is_remote: bool = False
) -> tuple[int, int]:
    """Return the threads of each local worker, and its share of `total` bytes of memory."""
    memory = run.memory_limit or total // workers
    fit = threads_that_fit(memory, needs)
    if run.threads and run.threads > fit:
        notice(too_many_threads(run.threads, fit, memory))
    threads = max(usable_cores() // workers, 1) * (_THREADS_PER_REMOTE_CORE if is_remote else 1)
    return min(run.threads or threads, fit), memory


def cache_that_fits(wanted: int, memory: int, threads: int, needs: Needs) -> int:
    """Return as many of the `wanted` bytes of cache as a worker's threads leave room for."""
    spare = memory - _IDLE_BYTES - threads * needs.thread_bytes
    return min(wanted, _MIN_CACHE_BYTES + max(spare, 0) // 2)


def too_many_threads(threads: int, fit: int, memory: int) -> str:
    """Return the warning for a worker that has more threads than fit in its memory."""
    return (
        f"run.threads: a worker's {memory / 1e6:.0f} MB is enough for {fit} of its "
        f"{threads} threads. To use more, raise its memory limit or lower `chunk_size`."
    )


def threads_that_fit(memory: int, needs: Needs) -> int:
    """Return how many threads fit in `memory` bytes, and raise if not even one does."""
    fit = (memory - _IDLE_BYTES) // needs.thread_bytes
    if fit < 1:
        needed, least = needs.least_bytes, needs._replace(chunk_size=512).least_bytes
        smaller = ", or lower `chunk_size`" * (memory >= least)
        raise Refused(
            f"run.memory_limit: a worker has {memory / 1e6:.0f} MB (from this key, or else its "
            f"share of the machine), but chunks of {needs.chunk_size} need "
            f"{needed / 1e6:.0f} MB. Give each worker more{smaller}."
        )
    return fit
