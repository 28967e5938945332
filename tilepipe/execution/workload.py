"""Judge from its plan how a job is best run: where, in which order, and with how large a cache."""

from collections.abc import Sequence
from typing import NamedTuple

from tilepipe.config import Config, Run
from tilepipe.core.methods import Method
from tilepipe.core.process_setup import usable_memory
from tilepipe.core.threads import Budget
from tilepipe.errors import notice
from tilepipe.execution.parts import part_side
from tilepipe.execution.sizing import Needs, cache_that_fits, worker_size
from tilepipe.io.entries import is_on_disk
from tilepipe.io.location import Location
from tilepipe.io.worker_options import can_send, fsspec_options
from tilepipe.model.plan import Chunk, Plan
from tilepipe.sources.read import MIN_CACHE_BYTES

# This is in `cpu_seconds`. Workers take over a second to start, which less work does not repay.
_SHORT_SECONDS = 4
# These are nanoseconds of one core, as benchmarks/speed.py finds them to within a factor of two.
_NS_PER_PIXEL, _NS_PER_LANCZOS_PIXEL, _NS_PER_OUTPUT_PIXEL = 8, 16, 8
_NS_PER_SOURCE_PIXEL, _NS_PER_UNPACKED_BYTE = 6, 2

_MAX_ROW_BYTES = 1 << 30  # of the source pixels that a row of chunks reads
_MAX_CACHE_BYTES = 2 << 30
_SOURCE_BLOCK = 512  # pixels; a window decodes about this many more, each way, than it needs


class Workload(NamedTuple):
    """A workload describes the chunks that are still to do."""

    cpu_seconds: float
    window_bytes: int  # the most that one task reads
    row_bytes: int  # the most that one row of tasks reads
    is_remote: bool  # whether tasks spend time waiting for a network
    needs: Needs

    @classmethod
    def of(cls, plan: Plan, chunks: Sequence[Chunk], outputs: Sequence[Location]) -> "Workload":
        pixels = sum(map(plan.pixels, chunks))
        rasters = {raster.key: raster for chunk in chunks for raster in chunk.rasters}.values()
        read = sum(plan.pixels(it) * layer.density for it in chunks for layer in it.layers)
        read = min(read, sum(raster.grid.window.pixels for raster in rasters))
        each = _NS_PER_LANCZOS_PIXEL if plan.sampling.method is Method.LANCZOS else _NS_PER_PIXEL
        nanoseconds = pixels * (each + _NS_PER_OUTPUT_PIXEL * len(outputs))
        nanoseconds += _NS_PER_UNPACKED_BYTE * sum(it.size for it in rasters if it.needs_unpacking)
        window = row = 0.0
        for layer in plan.layers:
            side = part_side(Chunk(plan.chunks[0].square, (layer,)))
            across, down = (side * scale + _SOURCE_BLOCK for scale in layer.scale)
            # The parts of a chunk are all done before the next chunk's.
            width = plan.spec.grid.width
            width = width if side == plan.chunks[0].square.width else plan.chunks[0].square.width
            window = max(window, min(across * down, layer.extent.pixels))
            row = max(row, min(width * layer.scale[0], max(layer.extent.shape)) * down)
        is_local = all(is_on_disk(raster.files[0].outermost) for raster in rasters)
        is_local &= all(output.is_local for output in outputs)
        seconds = (nanoseconds + read * _NS_PER_SOURCE_PIXEL) / 1e9
        return cls(seconds, round(4 * window), round(4 * row), not is_local, Needs.of(plan))

    @classmethod
    def total(cls, workloads: Sequence["Workload"]) -> "Workload":
        """Return the workload of jobs that run one after another."""
        seconds, windows, rows, are_remote, needs = zip(*workloads, strict=True)
        most = max(needs, key=lambda it: it.thread_bytes)
        return cls(sum(seconds), max(windows), max(rows), any(are_remote), most)

    @property
    def suits_rows(self) -> bool:
        """Return whether one machine should work row by row, so that it can publish as it goes."""
        return self.row_bytes <= _MAX_ROW_BYTES

    def is_for_cluster(self, config: Config, *, has_processes: bool) -> bool:
        """Return whether a config asks for a cluster, or the work is long enough for one to pay.

        Without worker processes, it is no quicker, and adds only its pages.
        """
        is_long = self.cpu_seconds >= _SHORT_SECONDS * (
            1 if has_processes else 1 + _cores(config.run)
        )
        # A DataArray may draw on what only this process has, and read as void in any other.
        must_stay = any(source.array is not None for source in config.sources)
        options = [it.storage_options for it in config.sources] + [fsspec_options()]
        options += [it.storage_options for it in config.outputs]
        if self.is_remote and not can_send(options):
            must_stay = True
            if has_processes and config.run.needs_cluster:
                notice(
                    "Some storage options are bytes or objects, so the workers go without them. "
                    "Give plain values, or leave out the `run` keys that ask for workers."
                )
        return config.run.needs_cluster or (is_long and not must_stay)

    def cache_bytes(self, run: Run) -> int:
        """Return a cache size that keeps source pixels until the next row of tasks needs them."""
        wanted = min(self.row_bytes, _MAX_ROW_BYTES) + _cores(run) * self.window_bytes // 2
        return min(max(wanted, MIN_CACHE_BYTES), _MAX_CACHE_BYTES)

    def threads_and_cache(self, run: Run, workers: int) -> tuple[int, int]:
        """Return the threads and the bytes of cache that each of so many local workers gets."""
        threads, memory = worker_size(
            run, self.needs, workers, usable_memory(), is_remote=self.is_remote
        )
        return threads, cache_that_fits(self.cache_bytes(run), memory, threads, self.needs)


def _cores(run: Run) -> int:
    return Budget(run.threads or 0).threads
