"""What workers do. Each task is a small frozen value that is called; none returns pixels."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from distributed import get_worker
from distributed.metrics import context_meter

from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.cluster.path_checks import check_reach
from tilepipe.cluster.workers.sizing import threads_that_fit, too_many_threads
from tilepipe.commit.assemble import Copy, assemble_from_afar
from tilepipe.commit.encode import gather_seeds, stage_node
from tilepipe.commit.staging import Part, Seed, Staging
from tilepipe.core.device_choice import DeviceChoice
from tilepipe.core.output_spec import Surface
from tilepipe.core.stages import so_far, stage, timing
from tilepipe.devices.faults import Fault, NoDevice, Unit
from tilepipe.errors import TilepipeError
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import Writer
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.interface import Backend
from tilepipe.model.plan import Chunk
from tilepipe.notices import listening, notice
from tilepipe.sources.raster import File, Raster
from tilepipe.sources.read import read_early, read_window
from tilepipe.sources.unpack import unpack
from tilepipe.warp.chunk import Recipe, warp_chunk


@dataclass(frozen=True, slots=True)
class Job:
    """What all the tasks of one run share."""

    run: str
    recipe: Recipe
    writers: tuple[Writer, ...]
    device: DeviceChoice
    device_timeout: float
    scratch_parent: str | None

    def backend(self) -> tuple[Backend, Unit]:
        bench = DeviceLockPlugin.here().bench
        bench.watch.seconds = self.device_timeout
        backend = bench.backend(self.device, self.recipe.sampling.method)
        return backend, bench.unit(backend)

    def scratch(self) -> Scratch:
        return DeviceLockPlugin.here().scratch(self.scratch_parent, self.run)


class Outcome(NamedTuple):
    result: Any
    seconds: dict[str, float]  # by stage
    notices: list[str]
    faults: list[Fault]  # that the client had not heard of


@dataclass(frozen=True, slots=True)
class Assignment:
    """What dask runs."""

    task: Callable[[], object]
    quarantined: Sequence[Fault]

    def __call__(self) -> Outcome:
        bench = DeviceLockPlugin.here().bench
        bench.shun(self.quarantined)
        with timing(context_meter.meter) as seconds, listening() as notices:
            try:
                result = self.task()
            except TilepipeError as error:
                # dask sends a bare Exception in the place of one whose causes it cannot pickle.
                error.__cause__ = error.__context__ = None
                raise
        news = [fault for fault in list(bench.faults.values()) if fault not in self.quarantined]
        return Outcome(result, seconds, notices, news)


class Greeting(NamedTuple):
    machine: str = ""  # the same for workers that share unpacked sources
    device: Unit | None = None
    most_tasks: int | None = None  # at once, where memory allows fewer than it has threads
    excuse: str = ""  # why it is of no use
    lacks_device: bool = False


@dataclass(frozen=True, slots=True)
class Greet:
    """A worker's first task: it readies its device, and says what it has."""

    job: Job
    chunk_size: int
    samples: Sequence[File] | None  # for it to find, unless it is the client's own

    def __call__(self) -> Greeting:
        try:
            most_tasks = None if self.samples is None else self._check(self.samples)
            machine = self.job.scratch().identity
            DeviceLockPlugin.here().keep_while_wanted(self.job.run)
            return Greeting(machine, self.job.backend()[1], most_tasks)
        except TilepipeError as error:
            return Greeting(excuse=str(error), lacks_device=isinstance(error, NoDevice))

    def _check(self, samples: Sequence[File]) -> int | None:
        check_reach(samples, [writer.location for writer in self.job.writers])
        threads, memory = get_worker().state.nthreads, get_worker().memory_manager.memory_limit
        if memory and (fit := threads_that_fit(memory, self.chunk_size)) < threads:
            notice(too_many_threads(threads, fit, memory))
            return fit
        return None


@dataclass(frozen=True, slots=True)
class Unpack:
    job: Job
    raster: Raster

    def __call__(self) -> str:
        with stage("unpack"):
            return unpack(self.raster, self.job.scratch())


@dataclass(frozen=True, slots=True)
class Release:
    job: Job
    keys: Sequence[str]

    def __call__(self) -> None:
        self.job.scratch().release(self.keys)


class Warped(NamedTuple):
    parts: list[Part]  # one for each writer
    notes: dict[str, Any]
    unit: Unit
    seconds: dict[str, float]  # by stage
    attempts: set[str]  # at unpacking, that it read from before they had ended


@dataclass(frozen=True, slots=True)
class WarpChunk:
    job: Job
    chunk: Chunk
    is_early: bool = False  # its sources are still being unpacked

    def __call__(self) -> Warped:
        job, square = self.job, self.chunk.square
        (backend, unit), scratch, attempts = job.backend(), job.scratch(), set[str]()
        read = (
            partial(read_early, scratch, attempts)
            if self.is_early
            else partial(read_window, scratch)
        )
        heights, notes = warp_chunk(job.recipe, square, self.chunk.layers, backend, read)
        blob, surface = _blob_name(Node(0, square)), job.recipe.surface
        parts = [
            stage_node(writer, surface, writer.pyramid.leaf(square), heights, blob, backend)
            for writer in job.writers
        ]
        notes |= {"device": list(backend.device), "unit": unit.key}
        return Warped(parts, notes, unit, so_far(), attempts)


@dataclass(frozen=True, slots=True)
class Overview:
    surface: Surface
    writer: Writer
    node: Node
    seeds: Sequence[Seed]

    def __call__(self) -> Part:
        heights = gather_seeds(self.writer, self.node, self.seeds)
        return stage_node(self.writer, self.surface, self.node, heights, _blob_name(self.node))


@dataclass(frozen=True, slots=True)
class Assemble:
    staging: Staging
    copy: Copy

    def __call__(self) -> object:
        with stage("assemble"):
            return assemble_from_afar(self.staging, self.copy)


def _blob_name(node: Node) -> str:
    """New for each attempt, so that two attempts at once cannot mix their bytes."""
    return f"{node}-{secrets.token_hex(6)}"
