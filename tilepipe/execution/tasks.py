"""What workers do. Each task is a small frozen value that is called; none returns pixels."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.commit.assemble import Copy, assemble_from_afar
from tilepipe.commit.encode import gather_overview_inputs, stage_node
from tilepipe.commit.staging import OverviewInput, StagedNode, Staging
from tilepipe.core.device_choice import DeviceChoice
from tilepipe.core.output_spec import OutputSpec
from tilepipe.core.stages import stage, stage_seconds
from tilepipe.devices.faults import DeviceId, Fault
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import Writer
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.interface import Backend
from tilepipe.model.plan import Chunk, WarpSpec
from tilepipe.sources.raster import Raster
from tilepipe.sources.read import read_early, read_window
from tilepipe.sources.unpack import unpack
from tilepipe.warp.chunk import warp_chunk


@dataclass(frozen=True, slots=True)
class TaskContext:
    """What all the tasks of one run share."""

    run: str
    warp_spec: WarpSpec
    writers: tuple[Writer, ...]
    device: DeviceChoice
    device_timeout: float
    scratch_parent: str | None

    def backend(self) -> tuple[Backend, DeviceId]:
        backend_pool = DeviceLockPlugin.here().backend_pool
        backend_pool.watchdog.seconds = self.device_timeout
        backend = backend_pool.backend(self.device, self.warp_spec.sampling.method)
        return backend, backend_pool.device_id(backend)

    def scratch(self) -> Scratch:
        return DeviceLockPlugin.here().scratch(self.scratch_parent, self.run)


class Outcome(NamedTuple):
    result: Any
    seconds: dict[str, float]  # by stage
    notices: list[str]
    faults: list[Fault]  # that the client had not heard of


@dataclass(frozen=True, slots=True)
class Unpack:
    context: TaskContext
    raster: Raster

    def __call__(self) -> str:
        with stage("unpack"):
            return unpack(self.raster, self.context.scratch())


@dataclass(frozen=True, slots=True)
class Release:
    context: TaskContext
    keys: Sequence[str]

    def __call__(self) -> None:
        self.context.scratch().release(self.keys)


class ChunkResult(NamedTuple):
    parts: list[StagedNode]  # one for each writer
    stats: dict[str, Any]
    device_id: DeviceId
    seconds: dict[str, float]  # by stage
    attempts: set[str]  # at unpacking, that it read from before they had ended


@dataclass(frozen=True, slots=True)
class WarpChunk:
    context: TaskContext
    chunk: Chunk
    is_early: bool = False  # its sources are still being unpacked

    def __call__(self) -> ChunkResult:
        context, square = self.context, self.chunk.square
        (backend, device_id), scratch, attempts = context.backend(), context.scratch(), set[str]()
        read = (
            partial(read_early, scratch, attempts)
            if self.is_early
            else partial(read_window, scratch)
        )
        heights, stats = warp_chunk(context.warp_spec, square, self.chunk.layers, backend, read)
        blob, spec = _blob_name(Node(0, square)), context.warp_spec.spec
        parts = [
            stage_node(writer, spec, writer.pyramid.leaf(square), heights, blob, backend)
            for writer in context.writers
        ]
        stats |= {"device": list(backend.device), "unit": device_id.key}
        return ChunkResult(parts, stats, device_id, stage_seconds(), attempts)


@dataclass(frozen=True, slots=True)
class Overview:
    spec: OutputSpec
    writer: Writer
    node: Node
    overview_inputs: Sequence[OverviewInput]

    def __call__(self) -> StagedNode:
        heights = gather_overview_inputs(self.writer, self.node, self.overview_inputs)
        return stage_node(self.writer, self.spec, self.node, heights, _blob_name(self.node))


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
