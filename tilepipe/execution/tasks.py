"""What workers do. Each task is a small frozen value that is called; none returns pixels."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.commit.assemble import Copy, assemble_from_afar
from tilepipe.commit.encode import gather_seeds, stage_node
from tilepipe.commit.staging import Part, Seed, Staging
from tilepipe.core.device_choice import DeviceChoice
from tilepipe.core.output_spec import Surface
from tilepipe.core.stages import so_far, stage
from tilepipe.devices.faults import Fault, Unit
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import Writer
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.interface import Backend
from tilepipe.model.plan import Chunk, Recipe
from tilepipe.sources.raster import Raster
from tilepipe.sources.read import read_early, read_window
from tilepipe.sources.unpack import unpack
from tilepipe.warp.chunk import warp_chunk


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
