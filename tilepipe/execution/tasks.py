"""These are the tasks that workers run.

Each takes small values of its own, then what the job shares, then the worker's resources, and last
the results of any tasks that it needs. No task returns pixels.
"""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tilepipe.commit.assemble import Copy, assemble_and_sync
from tilepipe.commit.encode import Backdrop, gather, stage_node, stage_part
from tilepipe.commit.staging import OverviewInput, StagedNode, Staging
from tilepipe.core.choices import DeviceChoice
from tilepipe.core.grid import Heights, Window
from tilepipe.core.stages import Meter, stage, stage_seconds, timing_stages
from tilepipe.core.threads import Budget
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.devices.faults import DeviceId
from tilepipe.errors import collect_notices
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import Writer
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.interface import Backend
from tilepipe.model.plan import Chunk, WarpSpec
from tilepipe.sources.raster import Raster
from tilepipe.sources.read import WindowReader
from tilepipe.sources.unpack import unpack
from tilepipe.warp.chunk import warp_chunk
from tilepipe.warp.surface import Surface

# These are in a chunk's stats, as journals store them. The second lists the devices of its parts.
DEVICE_KEY, PART_DEVICE_KEYS = "unit", "units"

TaskFunction = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class TaskContext:
    """A task context holds the settings that all the tasks of one run share."""

    run: str
    warp_spec: WarpSpec
    writers: tuple[Writer, ...]
    device: DeviceChoice
    device_timeout: float
    scratch_parent: str | None
    cache_bytes: int  # of decoded source pixels, which each worker process may keep
    budget: Budget | None = None  # of each worker process


class WorkerResources:
    """A worker's tasks share these resources: its back ends, and a reader for each run."""

    def __init__(self, backends: BackendPool | None = None) -> None:
        self.backends = backends or BackendPool()
        self._readers: dict[str, WindowReader] = {}
        self._lock = threading.Lock()

    def backend(self, context: TaskContext) -> tuple[Backend, DeviceId]:
        self.backends.watchdog.seconds = context.device_timeout
        backend = self.backends.backend(context.device, context.warp_spec.sampling.method)
        return backend, self.backends.device_id(backend)

    def reader(self, context: TaskContext) -> WindowReader:
        """Return the run's reader, opening it and its scratch folder if this is its first use."""
        with self._lock:
            if context.run not in self._readers:
                scratch = Scratch(context.scratch_parent, context.run, context.budget)
                self._readers[context.run] = WindowReader(scratch, context.cache_bytes)
            return self._readers[context.run]

    def end_run(self, run: str) -> None:
        with self._lock:
            if reader := self._readers.pop(run, None):
                reader.close()
                reader.scratch.close()

    def close(self) -> None:
        for run in list(self._readers):
            self.end_run(run)
        self.backends.close()


class Outcome(NamedTuple):
    """An outcome is the result of one attempt at a task, with its timings and notices."""

    result: Any
    seconds: dict[str, float]  # by stage
    notices: list[str]
    elapsed: float  # seconds
    attempt: str  # a random name
    inputs: set[str]  # the attempts whose results it was given


def run_task(
    task: TaskFunction,
    context: TaskContext,
    worker: WorkerResources,
    inputs: Sequence[Outcome] = (),
    meter: Meter = nullcontext,
) -> Outcome:
    """Run a task, and collect its stage timings and notices."""
    began, attempts = time.monotonic(), {each.attempt for each in inputs}
    with timing_stages(meter) as seconds, collect_notices() as notices:
        result = task(context, worker, *(each.result for each in inputs))
    elapsed = time.monotonic() - began
    return Outcome(result, seconds, notices, elapsed, secrets.token_hex(8), attempts)


def with_job(
    spec: WarpSpec,
    writers: tuple[Writer, ...],
    task: TaskFunction,
    context: TaskContext,
    *more: Any,
) -> Any:
    """Run a task of one of a batch's jobs, with the settings that are that job's own."""
    return task(replace(context, warp_spec=spec, writers=writers), *more)


class ChunkResult(NamedTuple):
    """A warp task returns this description of what it staged and how it ran."""

    staged: list[StagedNode]  # one for each writer; for a part, its heights and any numbers
    stats: dict[str, Any]
    device_id: DeviceId
    seconds: dict[str, float]  # by stage
    unpack_ids: set[str]  # the unpack attempts that it read from while they were still running


def unpack_task(
    raster: Raster, machine: str, context: TaskContext, worker: WorkerResources
) -> str | None:
    """Unpack a raster into a machine's scratch, and return the name of the attempt that succeeded.

    On any other machine it does nothing, since a chunk unpacks whatever it finds missing.
    """
    if (scratch := worker.reader(context).scratch).identity != machine:
        return None
    with stage("unpack"):
        return unpack(raster, scratch)


def release_task(keys: Sequence[str], context: TaskContext, worker: WorkerResources) -> None:
    """Free the scratch space of rasters that no chunk needs any more."""
    worker.reader(context).release(keys)


def warp_task(
    chunk: Chunk, context: TaskContext, worker: WorkerResources, *, early: bool, is_part: bool
) -> ChunkResult:
    """Warp a chunk, and stage it for each output. A part of a chunk stages only its raw heights.

    If `early` is true, its sources are read while they are still being unpacked.
    """
    (backend, device_id), unpack_ids = worker.backend(context), set[str]()
    reader = worker.reader(context)
    read = partial(reader.read_partial, unpack_ids) if early else reader.read
    surface, stats = warp_chunk(context.warp_spec, chunk.square, chunk.layers, backend, read)
    if is_part:
        planes = (surface.padded, surface.heights), (surface.window, surface.numbers)
        staged = [
            stage_part(context.writers[0], window, plane, _blob_name(Node(0, chunk.square)))
            for window, plane in planes
            if stats["valid"] and plane is not None
        ]
    else:
        staged = _stage_chunk(context, chunk.square, surface, backend)
    stats |= _staging_stats(surface, backend, device_id)
    return ChunkResult(staged, stats, device_id, stage_seconds(), unpack_ids)


def join_task(
    square: Window,
    parts: Sequence[ChunkResult],
    context: TaskContext,
    worker: WorkerResources,
    *more: ChunkResult,
) -> ChunkResult:
    """Put a chunk together from the heights of its parts, and stage it for each output."""
    backend, device_id = worker.backend(context)
    spec = context.warp_spec
    window = square & spec.output.grid.window

    def gathered(plane: int, area: Window) -> Heights:
        raw = (part.staged[plane].overview_input for part in (*parts, *more) if part.staged)
        return gather(context.writers[0], area, list(filter(None, raw)))

    heights = gathered(0, window.grown(spec.halo))
    outside = spec.cutline.outside(window) if spec.cutline else None
    surface = Surface(spec, window, heights, outside, gathered(1, window) if spec.numbers else None)
    staged = _stage_chunk(context, square, surface, backend)
    stats = _staging_stats(surface, backend, device_id)
    return ChunkResult(staged, stats, device_id, stage_seconds(), set())


def _staging_stats(surface: Surface, backend: Backend, device_id: DeviceId) -> dict[str, Any]:
    clamped = {f"clamped {key}": count for key, count in surface.clamped.items()}
    sources = {"sources": counts} if (counts := surface.source_pixels()) else {}
    return {"device": list(backend.device), DEVICE_KEY: device_id.key, **clamped, **sources}


def _stage_chunk(
    context: TaskContext, square: Window, surface: Surface, backend: Backend
) -> list[StagedNode]:
    blob, writers = _blob_name(Node(0, square)), context.writers
    outputs = surface.pixels([writer.spec for writer in writers], backend)
    return [
        stage_node(writer, writer.pyramid.leaf(square), pixels, blob, backend)
        for writer, pixels in zip(writers, outputs, strict=True)
    ]


def overview_task(
    output: int,
    node: Node,
    inputs: Sequence[OverviewInput],
    backdrop: Backdrop | None,
    context: TaskContext,
    _: WorkerResources,
    *more: ChunkResult | StagedNode,
) -> StagedNode:
    """Build an overview node from its children's staged heights, and stage it."""
    writer = context.writers[output]
    children = (it.staged[output] if isinstance(it, ChunkResult) else it for it in more)
    inputs = [*inputs, *(it.overview_input for it in children if it.overview_input)]
    heights = gather(writer, writer.pyramid.window(node, node.level), inputs)
    return stage_node(writer, node, heights, _blob_name(node), backdrop=backdrop)


def assemble_task(staging: Staging, copy: Copy, *_: object) -> object:
    with stage("assemble"):
        return assemble_and_sync(staging, copy)


def _blob_name(node: Node) -> str:
    """Return a new blob name, so that two concurrent attempts at a node cannot mix their bytes."""
    return f"{node}-{secrets.token_hex(6)}"
