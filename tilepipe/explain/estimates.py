"""What a job will cost, from headers alone. benchmarks/estimates.py holds these against runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilepipe.cluster.workers.processes import local_workers
from tilepipe.cluster.workers.sizing import worker_size
from tilepipe.config import Config, Output
from tilepipe.core.grid import Window
from tilepipe.core.output_spec import OutputSpec
from tilepipe.devices.discover import might_have_device
from tilepipe.formats.registry import all_formats
from tilepipe.io.entries import Entry, Member
from tilepipe.model.layer import Layer, PlacedRaster
from tilepipe.model.plan import Chunk, Plan
from tilepipe.warp.chunk import WINDOW_PIXELS

_PROCESS_BYTES = 350 << 20  # the libraries
_DRIVER_BYTES = 400 << 20


class Memory(NamedTuple):
    peak: int  # bytes, of all the job's processes together
    workers: int
    threads: int  # of each


def covered_pixels(plan: Plan) -> int:
    """Of the target, under any source. Voids inside a source count: no header tells of them."""
    total = 0
    for chunk in plan.chunks:
        tiles = (tile for layer in chunk.layers for tile in layer.tiles)
        square = chunk.square & plan.spec.grid.window
        total += _union_pixels(at & square for tile in tiles for at in tile.footprints)
    # Boxes overstate tiles that are turned, and a sum overstates tiles that overlap.
    summed = sum(_pixels_over(layer, tile) for layer in plan.layers for tile in layer.tiles)
    return min(total, round(summed))


def output_bytes(output: Output, spec: OutputSpec, pixels: int) -> int:
    each = all_formats()[output.stored_format].bytes_per_pixel(output, spec)
    return round(pixels * each * (4 / 3 if output.overviews else 1))


def read_bytes(plan: Plan, chunks: Sequence[Chunk]) -> int:
    """As stored: all of what must be unpacked, and of the rest the share that `chunks` show."""
    shown: Counter[str] = Counter()  # target pixels, by raster
    for chunk in chunks:
        for tile in (tile for layer in chunk.layers for tile in layer.tiles):
            shown[tile.raster.key] += sum((at & chunk.square).pixels for at in tile.footprints)
    sizes: dict[str, float] = {}
    for layer in plan.layers:
        for tile in (tile for tile in layer.tiles if tile.raster.key in shown):
            share = 1.0
            if not tile.raster.needs_unpacking:
                share = min(shown[tile.raster.key] * _density(layer, tile) / tile.window.pixels, 1)
            for file in map(_as_stored, tile.raster.files):
                size = file.packed_size if isinstance(file, Member) else file.size
                sizes[str(file)] = share * size
    return round(sum(sizes.values()))


def memory(config: Config, plan: Plan) -> Memory:
    """For a cluster on this machine, with one GPU if it has any."""
    run, workers = config.run, local_workers(config.run)
    threads, _ = worker_size(run, workers)
    chunk = max(map(plan.pixels, plan.chunks))
    window = max(
        min(chunk * _density(layer, layer.tiles[0]), layer.extent.pixels, WINDOW_PIXELS)
        for layer in plan.layers
    )
    # A thread holds a window as stored and as heights, its chunk's layers, and their encoding.
    each = 4 * (2 * window + (min(len(plan.layers), 2) + len(config.outputs)) * chunk)
    has_driver = might_have_device(run.device)
    processes = workers + (has_driver or workers > 1)
    idle = processes * _PROCESS_BYTES + workers * has_driver * _DRIVER_BYTES
    return Memory(round(idle + min(workers * threads, len(plan.chunks)) * each), workers, threads)


def _pixels_over(layer: Layer, tile: PlacedRaster) -> float:
    """Of the target, from a sample of each footprint."""
    across, down = (np.mgrid[:16, :16] + 0.5) / 16
    total = 0.0
    for box in tile.footprints:
        u, v = box.left + across * box.width, box.top + down * box.height
        total += box.pixels * float(layer.lies_under(tile, u, v).mean())
    return total


def _density(layer: Layer, tile: PlacedRaster) -> float:
    """Source pixels to a target pixel, in the middle of a tile."""
    if not tile.footprints:
        return 0
    left, top, right, bottom = tile.footprints[0]
    u, v = (left + right) / 2 + np.array([0.0, 1, 0]), (top + bottom) / 2 + np.array([0.0, 0, 1])
    x, y = layer.projection.to_source(u, v)
    area = abs((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0]))
    return float(area) if np.isfinite(area) else 1


def _as_stored(entry: Entry) -> Entry:
    """The file, or the member of it, that is fetched for an entry."""
    while isinstance(entry, Member) and isinstance(entry.archive, Member):
        entry = entry.archive
    return entry


def _union_pixels(windows: Iterable[Window]) -> int:
    edges = np.array([window for window in windows if window], np.int64).reshape(-1, 4)
    xs, ys = np.unique(edges[:, ::2]), np.unique(edges[:, 1::2])
    cells = np.outer(np.diff(ys), np.diff(xs))
    covered = np.zeros(cells.shape, bool)
    for across, down in zip(
        xs.searchsorted(edges[:, ::2]), ys.searchsorted(edges[:, 1::2]), strict=True
    ):
        covered[slice(*down), slice(*across)] = True
    return int(cells[covered].sum())
