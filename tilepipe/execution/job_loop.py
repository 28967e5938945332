"""The task graph, unfolded as it runs: unpack → warp → overview → assemble."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from tilepipe.cluster.dashboard.feed import DashboardFeed
from tilepipe.cluster.executor import DaskExecutor, WorkerState
from tilepipe.commit.assemble import Copy, copy_here
from tilepipe.commit.ledger import Ledger
from tilepipe.commit.staging import StagedNode
from tilepipe.devices.faults import Fault
from tilepipe.execution.dispatch import Dispatcher
from tilepipe.execution.prepare import PreparedJob, confirm_sources
from tilepipe.execution.progress import ChunkState, Progress
from tilepipe.execution.tasks import (
    Assemble,
    ChunkResult,
    Overview,
    Release,
    TaskContext,
    Unpack,
    WarpChunk,
)
from tilepipe.execution.usage import Usage
from tilepipe.formats.pyramid import Node
from tilepipe.model.plan import Chunk
from tilepipe.sources.raster import Raster


class JobLoop:
    def __init__(
        self,
        context: TaskContext,
        job: PreparedJob,
        executor: DaskExecutor,
        progress: Progress,
        usage: Usage,
        feed: DashboardFeed,
    ) -> None:
        self._context, self._job, self._crew, self._progress = context, job, executor, progress
        self._usage, self._feed = usage, feed
        self._done_by: dict[str, list[Chunk]] = defaultdict(list)  # in this run, by unit key
        self._resumed: list[Chunk] = []
        self._sound_attempts: set[str] = set()  # at unpacking

    def compute(self) -> None:
        """Until every node of every output is committed."""
        executor, job = self._crew, self._job
        to_do = {chunk.square for chunk in job.chunks}
        self._resumed = [chunk for chunk in job.plan.chunks if chunk.square not in to_do]
        self._begin(job.chunks)
        executor.on_wrong_numbers = self._revoke
        while not all(ledger.complete for ledger in self._job.ledgers):
            self._dispatcher.set_machines(executor.machines())
            while any(self._start_next(worker) for worker in executor.with_room()):
                pass
            self._feed.attend(executor.devices())
            self._feed.tell("computing")
            executor.wait()
        executor.on_wrong_numbers = None
        self._progress.end()

    def publish(self, ledger: Ledger, *, by_workers: bool) -> None:
        def run(copies: Iterable[Copy]) -> list[object]:
            if not by_workers:
                return copy_here(ledger.staging, copies)
            return self._crew.run_all("assemble", (Assemble(ledger.staging, c) for c in copies))

        self._feed.tell("publishing")
        ledger.close()
        fingerprint = self._job.fingerprint(ledger.writer)
        confirm_sources(self._job.plan)
        assert ledger.claim
        ledger.claim.publish(list(ledger.writer.file_layouts(ledger.index(), fingerprint)), run)

    def _begin(self, chunks: list[Chunk]) -> None:
        self._chunks, self._unfinished = chunks, set(range(len(chunks)))
        self._dispatcher = Dispatcher(chunks)
        self._unchecked: list[tuple[str, int, ChunkResult]] = []
        for chunk in chunks:
            self._feed.mark(chunk.square, ChunkState.WAITING)
        total = len(self._job.plan.chunks)
        self._progress.end()
        self._progress.begin(total, total - len(chunks))

    def _revoke(self, fault: Fault) -> None:
        """Start afresh, without what this device did in this try or an earlier one."""
        self._crew.drop_tasks()
        key, inputs = fault.device_id.key, self._job.plan.chunk_fingerprint
        suspects, resumed = self._done_by.pop(key, []), self._resumed
        self._resumed = []
        for chunk in resumed:
            record = self._job.ledgers[0].earlier(inputs(chunk))
            (suspects if record and record.stats.get("unit") == key else self._resumed).append(
                chunk
            )
        for ledger in self._job.ledgers:
            ledger.revoke({ledger.writer.pyramid.leaf(c.square): inputs(c) for c in suspects})
        self._usage.revoked[key] += len(suspects)
        self._begin(suspects + [self._chunks[number] for number in sorted(self._unfinished)])

    def _start_next(self, worker: WorkerState) -> bool:
        start, context = partial(self._crew.start, worker), self._context
        for ledger in self._job.ledgers:
            if ledger.ready_overviews:
                node = ledger.ready_overviews.popleft()
                overview = Overview(
                    context.warp_spec.spec, ledger.writer, node, ledger.overview_inputs(node)
                )
                start(
                    "overview",
                    overview,
                    partial(self._on_overview_result, ledger, node),
                    priority=1,
                )
                return True
        turn = self._dispatcher.next_for(worker.machine)
        if isinstance(turn, Raster):
            then = partial(self._on_unpack_result, worker.machine, turn)
            start("unpack", Unpack(context, turn), then, priority=2)
            return True
        number = self._dispatcher.early_for(worker.machine) if turn is None else turn
        if number is not None:
            chunk = self._chunks[number]
            start(
                "warp",
                WarpChunk(context, chunk, is_early=turn is None),
                partial(self._on_chunk_result, worker.machine, number),
                about=f"column {chunk.square.left}, row {chunk.square.top}",
                watch=partial(self._feed.mark, chunk.square),
            )
        return number is not None

    def _on_unpack_result(self, machine: str, raster: Raster, attempt: str) -> None:
        self._dispatcher.unpacked(machine, raster)
        self._sound_attempts.add(attempt)
        unchecked, self._unchecked = self._unchecked, []
        for each in unchecked:
            self._on_chunk_result(*each)

    def _on_chunk_result(self, machine: str, number: int, warped: ChunkResult) -> None:
        """Nothing is committed before the very bytes that it read have passed their CRC."""
        if warped.attempts <= self._sound_attempts:
            self._commit_chunk(number, warped)
        elif self._dispatcher.awaits(machine, number):
            self._unchecked.append((machine, number, warped))
        else:
            self._feed.mark(self._chunks[number].square, ChunkState.WAITING)
            self._dispatcher.again(number)

    def _on_overview_result(self, ledger: Ledger, node: Node, part: StagedNode) -> None:
        ledger.commit(node, ledger.inputs(node), part, {})

    def _commit_chunk(self, number: int, warped: ChunkResult) -> None:
        chunk = self._chunks[number]
        self._unfinished.remove(number)
        self._done_by[warped.device_id.key].append(chunk)
        inputs = self._job.plan.chunk_fingerprint(chunk)
        for ledger, part in zip(self._job.ledgers, warped.parts, strict=True):
            ledger.commit(ledger.writer.pyramid.leaf(chunk.square), inputs, part, warped.stats)
        self._job.chunk_stats.add(chunk, warped.stats, resumed=False)
        pixels = (chunk.square & self._job.plan.spec.grid.window).pixels
        self._usage.add_chunk(warped.device_id, pixels, warped.seconds)
        self._feed.mark(chunk.square, ChunkState.DONE)
        self._progress.advance(pixels)
        if keys := self._dispatcher.finished(number):
            for worker in {m.machine: m for m in self._crew.able()}.values():
                self._crew.start(worker, "release", Release(self._context, keys), lambda _: None)
