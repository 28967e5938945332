"""Estimate a job's costs from headers alone.

benchmarks/estimates.py compares these estimates with real runs.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilepipe.cluster.workers.processes import has_processes, local_workers
from tilepipe.config import Config, Output
from tilepipe.core.grid import Window
from tilepipe.core.output_spec import OutputSpec
from tilepipe.devices.discover import might_have_device
from tilepipe.execution.parts import part_side
from tilepipe.execution.workload import Workload
from tilepipe.formats.registry import format_named, spec_of
from tilepipe.io.entries import Entry, Member
from tilepipe.model.layer import Layer, PlacedRaster
from tilepipe.model.plan import Chunk, Plan
from tilepipe.warp.resample import WINDOW_PIXELS

_HOLE_ARRAYS = 7  # each of a chunk's size, while its holes are filled
_PROCESS_BYTES, _DASK_BYTES, _DRIVER_BYTES = 170 << 20, 60 << 20, 400 << 20  # of libraries


class Memory(NamedTuple):
    """This is a job's estimated peak memory, with the cluster size that the estimate assumes."""

    peak: int  # bytes, of all the job's processes together
    workers: int
    threads: int  # per worker


def covered_pixels(plan: Plan) -> int:
    """Estimate how many target pixels are covered by a source.

    Voids inside a source count as covered, because headers do not show them.
    """
    total = 0
    for chunk in plan.chunks:
        tiles = (tile for layer in chunk.layers for tile in layer.tiles)
        square = chunk.square & plan.spec.grid.window
        total += _union_pixels(at & square for tile in tiles for at in tile.footprints)
    # Bounding boxes overcount rotated tiles, and a sum overcounts overlapping ones.
    summed = sum(_pixels_over(layer, tile) for layer in plan.layers for tile in layer.tiles)
    return min(total, round(summed))


def output_bytes(output: Output, spec: OutputSpec, pixels: int) -> int:
    """Estimate the size of an output that has this many valid pixels, overviews included."""
    each = format_named(output.stored_format).bytes_per_pixel(output, spec_of(output, spec))
    return round(pixels * each * (4 / 3 if output.overviews else 1))


def read_bytes(plan: Plan, chunks: Sequence[Chunk]) -> int:
    """Estimate how many stored bytes must be read to compute `chunks`.

    A raster that needs unpacking counts in full. Any other counts by the share that `chunks` cover.
    """
    shown: Counter[str] = Counter()  # target pixels, by raster
    for chunk in chunks:
        for tile in (tile for layer in chunk.layers for tile in layer.tiles):
            shown[tile.raster.key] += sum((at & chunk.square).pixels for at in tile.footprints)
    sizes: dict[str, float] = {}
    for layer in plan.layers:
        for tile in (tile for tile in layer.tiles if tile.raster.key in shown):
            share = 1.0
            if not tile.raster.needs_unpacking:
                share = min(shown[tile.raster.key] * layer.density / tile.window.pixels, 1)
                share *= tile.raster.level_share
            for file in map(_as_stored, tile.raster.files):
                size = file.packed_size if isinstance(file, Member) else file.size
                sizes[str(file)] = share * size
    return round(sum(sizes.values()))


def memory(config: Config, plan: Plan, workload: Workload) -> Memory:
    """Estimate the peak memory of a run on this machine, assuming at most one GPU."""
    run = config.run
    on_cluster = workload.is_for_cluster(config, has_processes=has_processes(run))
    workers = local_workers(run, workload.needs.least_bytes) if on_cluster else 1
    threads, cache = workload.threads_and_cache(run, workers)
    cache = min(cache, 4 * sum(it.window.pixels for layer in plan.layers for it in layer.tiles))
    chunk = max(map(plan.pixels, plan.chunks))
    window = max(
        min(chunk * layer.density, layer.extent.pixels, WINDOW_PIXELS) for layer in plan.layers
    )
    # A thread holds a window and what it is decoded from, its chunk's layers, and their encoding.
    each = 4 * (2 * window + (min(len(plan.layers), 2) + 1 + len(config.outputs)) * chunk)
    each += 4 * _HOLE_ARRAYS * chunk * any(layer.hole_limit for layer in plan.layers)
    tasks = sum((chunk.square.width // part_side(chunk)) ** 2 for chunk in plan.chunks)
    has_driver = on_cluster and might_have_device(run.device)
    processes = workers + (on_cluster and has_processes(run))
    idle = processes * (_PROCESS_BYTES + on_cluster * _DASK_BYTES)
    idle += workers * (cache + has_driver * _DRIVER_BYTES)
    return Memory(round(idle + min(workers * threads, tasks) * each), workers, threads)


def _pixels_over(layer: Layer, tile: PlacedRaster) -> float:
    """Estimate how many target pixels a tile covers, by sampling points in its footprints."""
    across, down = (np.mgrid[:16, :16] + 0.5) / 16
    total = 0.0
    for box in tile.footprints:
        u, v = box.left + across * box.width, box.top + down * box.height
        total += box.pixels * float(layer.tile_covers(tile, u, v).mean())
    return total


def _as_stored(entry: Entry) -> Entry:
    """Return the file, or the member of the outermost archive, that is fetched for an entry."""
    while isinstance(entry, Member) and isinstance(entry.archive, Member):
        entry = entry.archive
    return entry


def _union_pixels(windows: Iterable[Window]) -> int:
    """Return the area of the union of the windows, in pixels."""
    edges = np.array([window for window in windows if window], np.int64).reshape(-1, 4)
    xs, ys = np.unique(edges[:, ::2]), np.unique(edges[:, 1::2])
    cells = np.outer(np.diff(ys), np.diff(xs))
    covered = np.zeros(cells.shape, bool)
    for across, down in zip(
        xs.searchsorted(edges[:, ::2]), ys.searchsorted(edges[:, 1::2]), strict=True
    ):
        covered[slice(*down), slice(*across)] = True
    return int(cells[covered].sum())
