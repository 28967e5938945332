"""Everything before the cluster: plan, claim the outputs, and take up earlier work."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from tilepipe.commit.destination_checks import (
    refuse_if_source,
    refuse_if_taken,
    refuse_if_too_large,
)
from tilepipe.commit.disk import DiskClaim
from tilepipe.commit.ledger import Ledger
from tilepipe.commit.s3 import S3Claim
from tilepipe.commit.staging import Staging
from tilepipe.config import Config
from tilepipe.core.fingerprint import fingerprint
from tilepipe.errors import Refused, collect_notices
from tilepipe.execution.chunk_stats import ChunkStats
from tilepipe.formats.registry import make_writer
from tilepipe.formats.writer import Writer
from tilepipe.io.entries import File
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.model.plan import Chunk, Plan
from tilepipe.planning.planner import make_plan
from tilepipe.sources.discover import OWN_OUTPUT
from tilepipe.sources.raster import Raster

_CONCURRENT_STATS = 32


@dataclass
class PreparedJob:
    plan: Plan
    outputs: dict[str, bool]  # by path, whether this run must write it
    ledgers: list[Ledger]  # of those that it must
    warnings: list[str]
    chunks: list[Chunk] = field(default_factory=list)  # still to do
    chunk_stats: ChunkStats = field(default_factory=ChunkStats)

    def fingerprint(self, writer: Writer) -> str:
        return fingerprint(self.plan.fingerprint, writer.signature())


@contextmanager
def prepare(config: Config, scratch: Scratch, overwrite: bool) -> Iterator[PreparedJob]:
    """On leaving without an error, the outputs' staging is removed."""
    with collect_notices() as warnings:
        plan = make_plan(config, scratch)
        writers = [make_writer(output, plan.spec) for output in config.outputs]
    job = PreparedJob(plan, {}, [], warnings)
    refuse_sources_as_outputs(plan, writers)
    for writer in writers:
        check_output(writer, job, overwrite)
        if overwrite and job.outputs[str(writer.location)] and _is_left_out(writer.location, plan):
            raise Refused(
                f"{writer.location}: it is another job's output, and lies among the sources. "
                "If its heights are wanted, write this job elsewhere. If not, delete it."
            )

    with ExitStack() as stack:
        squares = [chunk.square for chunk in plan.chunks]
        for writer in writers:
            # Beside a finished output, this is from a run that died while tidying up.
            leftovers = Staging.beside(writer.location).exists()
            if not (leftovers or job.outputs[str(writer.location)]):
                continue
            kind = DiskClaim if writer.location.is_local else S3Claim
            claim = stack.enter_context(kind(writer.location, overwrite).held())
            if leftovers:  # claiming may have put an old output back
                check_output(writer, job, overwrite)
            if job.outputs[str(writer.location)]:
                job.ledgers.append(stack.enter_context(closing(Ledger(writer, squares, claim))))
        if job.ledgers:
            job.chunks = [chunk for chunk in plan.chunks if not resume_chunk(chunk, job)]
        yield job


def refuse_sources_as_outputs(plan: Plan, writers: Iterable[Writer]) -> None:
    sources = {file.location for file in _used(plan) | files_of(plan.unused)}
    for writer in writers:
        refuse_if_source(writer.location, sources)


def _is_left_out(output: Location, plan: Plan) -> bool:
    """Another job may have made it to be a source: nothing in it says which."""
    paths = (path for path, reason in plan.skipped if reason == OWN_OUTPUT)
    return any(Location(path).resolved().startswith(output.resolved()) for path in paths)


def _used(plan: Plan) -> set[File]:
    return files_of(tile.raster for layer in plan.layers for tile in layer.tiles)


def files_of(rasters: Iterable[Raster]) -> set[File]:
    return {file.outermost for raster in rasters for file in raster.files}


def check_output(writer: Writer, job: PreparedJob, overwrite: bool) -> None:
    """Note whether an output needs writing, and refuse if it cannot be."""
    unfinished = writer.finished_fingerprint() != job.fingerprint(writer)
    job.outputs[str(writer.location)] = unfinished
    if unfinished:
        writer.check()
        whole = job.plan.spec.grid.window
        refuse_if_too_large(writer, sum((c.square & whole).pixels for c in job.plan.chunks))
        refuse_if_taken(writer.location, overwrite)


def confirm_sources(plan: Plan) -> None:
    """A source that was replaced in mid-run may have given its chunks two different contents."""
    with ThreadPoolExecutor(_CONCURRENT_STATS) as pool:
        list(pool.map(File.confirm_unchanged, _used(plan)))


def resume_chunk(chunk: Chunk, job: PreparedJob) -> bool:
    """Take up what an earlier try committed for a chunk, if it can be."""
    if not all(ledger.has_earlier for ledger in job.ledgers):
        return False
    inputs = job.plan.chunk_fingerprint(chunk)
    records = [record for ledger in job.ledgers if (record := ledger.earlier(inputs))]
    # The outputs must share one attempt, or two devices could leave them different pixels.
    if len(records) < len(job.ledgers) or len({record.part.blob for record in records}) > 1:
        return False
    for ledger, record in zip(job.ledgers, records, strict=True):
        ledger.accept(ledger.writer.pyramid.leaf(chunk.square), record.part)
    job.chunk_stats.add(chunk, records[0].stats, resumed=True)
    return True
