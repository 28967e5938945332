"""The client's main loop submits tasks as workers have room, and commits their results.

The tasks of a job follow one another in this order: unpack → warp → join → overview → assemble.
Only a chunk that is warped in parts has a join. A join or an overview is submitted together with
the last task that it needs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from tilepipe.commit.assemble import Copy, copy_here
from tilepipe.commit.staging import StagedNode, Staging
from tilepipe.core.grid import Window
from tilepipe.devices.faults import Fault
from tilepipe.execution import tasks
from tilepipe.execution.dispatch import Dispatcher, costly_to_move
from tilepipe.execution.executor import Executor, Task, WorkerState, free_workers, run_all
from tilepipe.execution.overviews import Overviews
from tilepipe.execution.parts import joined_stats, split
from tilepipe.execution.prepare import PreparedJob, confirm_sources
from tilepipe.execution.progress import ChunkState, Progress
from tilepipe.execution.run_log import RunLog
from tilepipe.execution.tasks import ChunkResult
from tilepipe.formats.writer import output_signature
from tilepipe.model.plan import Chunk
from tilepipe.sources.raster import Raster

RunTasks = Callable[[Iterable[tasks.TaskFunction]], list[object]]  # returns the results in order


class JobLoop:
    """A job loop computes and publishes the outputs of one prepared job, on an executor."""

    def __init__(
        self,
        job: PreparedJob,
        executor: Executor,
        progress: Progress,
        log: RunLog,
        *,
        by_rows: bool = False,
        in_batch: bool = False,
    ) -> None:
        self._by_rows, self._in_batch = by_rows, in_batch
        self._job, self._plan, self._ledgers = job, job.plan, job.ledgers
        self._executor, self._progress, self._log = executor, progress, log
        to_do = {chunk.square for chunk in job.chunks}
        self._resumed = [chunk for chunk in job.plan.chunks if chunk.square not in to_do]
        self._done: list[tuple[Chunk, set[str]]] = []  # in this run, with their devices' keys
        self._verified_unpacks: set[str] = set()  # unpack attempts whose CRC has passed

    def run(self) -> None:
        """Compute every chunk and overview, and then publish each output."""
        with self._log.phase("compute"):
            self.compute()
        for warning in self.warnings():
            self._log.warn(warning)
        self._executor.monitor.set_phase("publishing")
        # A copy within this machine's disk needs no workers, so they can be exiting meanwhile.
        by_workers = self._job.publishes_on_workers or not self._executor.release_local_workers()
        with self._log.phase("publish"):
            self.publish(partial(run_all, self._executor, "assemble") if by_workers else None)

    def compute(self) -> None:
        """Run tasks until every chunk and overview of every output is committed."""
        self.begin()
        self._executor.monitor.set_phase("computing")
        self._executor.on_wrong_numbers = self.revoke
        while not self.is_computed:
            self.hand_out()
            self._executor.wait(self.unsubmitted + (not self._executor.workers()))
        self._executor.on_wrong_numbers = None
        self._progress.end()

    @property
    def is_computed(self) -> bool:
        return all(ledger.complete for ledger in self._ledgers)

    def warnings(self) -> list[str]:
        """Return the warnings about the heights that were computed."""
        return self._job.chunk_stats.warnings(self._plan, [it.writer for it in self._ledgers])

    def publish(self, on_workers: RunTasks | None) -> None:
        """Publish each output, copying it together with `on_workers`, or else in this process."""
        for ledger in self._ledgers:
            ledger.close()
            confirm_sources(self._plan)
            fingerprint = self._plan.output_fingerprint(output_signature(ledger.writer))
            ledger.publish(fingerprint, partial(_copy, ledger.staging, on_workers))

    def begin(self) -> None:
        self._begin(self._job.chunks)

    def _begin(self, chunks: list[Chunk]) -> None:
        """Start dispatching these chunks, and restart the progress display."""
        self._unfinished = {chunk.square: chunk for chunk in chunks}
        target = self._plan.spec.grid.window
        # Parts would not pay in a batch, whose other files fill the cores, or if staged on S3.
        may_pay = not (self._in_batch or self._job.publishes_on_workers)
        parts_of = partial(split, target=target, is_alone=may_pay and len(self._plan.chunks) == 1)
        # The dispatcher's numbers are indices into these: each chunk or part, with its whole.
        self._work = [(part, chunk) for chunk in chunks for part in parts_of(chunk)]
        self._dispatcher = Dispatcher([part for part, _ in self._work], by_rows=self._by_rows)
        self._part_counts = Counter(chunk.square for _, chunk in self._work)
        self._parts: dict[Window, list[ChunkResult]] = defaultdict(list)
        self.unsubmitted = len(self._work)
        self._part_tasks: dict[Window, list[Task]] = defaultdict(list)  # until there is a join
        self._ready_joins: list[Chunk] = []
        self._overviews = [Overviews(it, number) for number, it in enumerate(self._ledgers)]
        self._unneeded: list[str] = []  # keys of rasters that scratch can let go
        self._awaiting_crc: list[tuple[str, int, ChunkResult]] = []
        for chunk in chunks:
            self._executor.monitor.mark(chunk.square, ChunkState.WAITING)
        self._progress.end()
        self._progress.begin(len(self._plan.chunks), len(self._plan.chunks) - len(chunks))

    def revoke(self, fault: Fault) -> None:
        """Redo every chunk that a faulty device made, in this run or in an earlier one."""
        self._executor.cancel()
        key, inputs = fault.device_id.key, self._plan.chunk_fingerprint
        suspects = [chunk for chunk, keys in self._done if key in keys]
        self._done = [(chunk, keys) for chunk, keys in self._done if key not in keys]
        resumed, self._resumed = self._resumed, []
        for chunk in resumed:
            record = self._ledgers[0].record_for(inputs(chunk))
            is_suspect = record and key in device_keys(record.stats)
            (suspects if is_suspect else self._resumed).append(chunk)
        for ledger in self._ledgers:
            ledger.revoke({ledger.writer.pyramid.leaf(c.square): inputs(c) for c in suspects})
        self._log.revoked[key] += len(suspects)
        self._begin([*suspects, *self._unfinished.values()])

    def hand_out(self) -> None:
        """Submit tasks until no worker has room, or nothing more can start."""
        machines: dict[str, list[WorkerState]] = defaultdict(list)
        for worker in (workers := self._executor.workers()):
            machines[worker.info.machine].append(worker)
        threads = {name: sum(it.threads for it in peers) for name, peers in machines.items()}
        self._dispatcher.set_machines(threads)
        if not workers:
            return
        keys, self._unneeded = self._unneeded, []
        for peers in machines.values() if keys else ():
            release = partial(tasks.release_task, keys)
            task = Task("release", release, lambda _: None, is_optional=True)
            self._executor.submit(peers[0], task)
        joins, self._ready_joins = self._ready_joins, []
        ready = [task for chunk in joins for task in self._join(chunk, [])]
        for task in (*ready, *(task for each in self._overviews for task in each.ready())):
            self._executor.submit(min(workers, key=WorkerState.load), task)
        while sum(self._submit_next(it, machines) for it in free_workers(self._executor)):
            pass

    def _submit_next(self, worker: WorkerState, machines: Mapping[str, list[WorkerState]]) -> bool:
        """Give a worker its next task, and return whether there was one."""
        peers = machines[machine := worker.info.machine]
        item = self._dispatcher.next_for(machine, peers.index(worker), len(peers))
        if isinstance(item, Raster):
            unpack = partial(tasks.unpack_task, item, machine)
            then = partial(self._on_unpack_result, machine, item)
            self._executor.submit(worker, Task("unpack", unpack, then, 2, is_optional=True))
            return True
        if (number := self._dispatcher.early_for(machine) if item is None else item) is None:
            return False
        (part, chunk), then = self._work[number], partial(self._on_chunk_result, machine, number)
        early, is_part = item is None, part is not chunk
        warp = partial(tasks.warp_task, part, early=early, is_part=is_part)
        task = Task("warp", warp, then, chunk=chunk.square, unpacked=costly_to_move(part))
        self._executor.submit(worker, task)
        self.unsubmitted -= 1
        if not early:  # or nothing may build on its result before a CRC has passed
            for later in self._after_part(chunk, task) if is_part else self._above(chunk, task):
                self._executor.submit(worker, later)
        return True

    def _above(self, chunk: Chunk, task: Task) -> Iterator[Task]:
        """Yield the overviews that can be submitted, now that a chunk has its last task."""
        for ledger, overviews in zip(self._ledgers, self._overviews, strict=True):
            yield from overviews.above(ledger.writer.pyramid.leaf(chunk.square), task)

    def _after_part(self, chunk: Chunk, task: Task) -> Iterator[Task]:
        """Yield a chunk's join and what follows it, if this was the last part to be submitted."""
        running = [it for it in self._part_tasks[chunk.square] if not it.outcome] + [task]
        self._part_tasks[chunk.square] = running
        if len(running) + len(self._parts[chunk.square]) == self._part_counts[chunk.square]:
            del self._part_counts[chunk.square]  # so that `_accept` queues no second join
            yield from self._join(chunk, running)

    def _join(self, chunk: Chunk, needs: list[Task]) -> Iterator[Task]:
        """Yield the task that joins a chunk's parts, and the overviews that it completes."""
        self._part_tasks.pop(chunk.square, None)
        join = partial(tasks.join_task, chunk.square, list(self._parts[chunk.square]))
        yield (task := Task("join", join, partial(self._on_join, chunk), 1, chunk.square, needs))
        yield from self._above(chunk, task)

    def _on_unpack_result(self, machine: str, raster: Raster, attempt: str | None) -> None:
        self._dispatcher.unpacked(machine, raster)
        self._verified_unpacks.add(attempt or "")
        waiting, self._awaiting_crc = self._awaiting_crc, []
        for each in waiting:
            self._on_chunk_result(*each)

    def _on_chunk_result(self, machine: str, number: int, result: ChunkResult) -> None:
        """Commit a chunk, but only once the source bytes that it read have passed their CRC."""
        if result.unpack_ids.issubset(self._verified_unpacks):
            self._accept(number, result)
        elif self._dispatcher.awaits(machine, number):
            self._awaiting_crc.append((machine, number, result))
        else:  # it read from an attempt at unpacking that failed, so it is done again
            self._executor.monitor.mark(self._work[number][1].square, ChunkState.WAITING)
            self._dispatcher.requeue(number)
            self.unsubmitted += 1

    def _accept(self, number: int, result: ChunkResult) -> None:
        """Commit a warped chunk, or keep a part until its chunk can be joined."""
        part, chunk = self._work[number]
        self._log.add_work(result.device_id, part is chunk, self._plan.pixels(part), result.seconds)
        if part is chunk:
            self._commit_chunk(chunk, result.staged, result.stats)
        else:
            self._parts[chunk.square].append(result)
            if len(self._parts[chunk.square]) == self._part_counts[chunk.square]:
                self._ready_joins.append(chunk)
        self._unneeded += self._dispatcher.finished(number)

    def _on_join(self, chunk: Chunk, result: ChunkResult) -> None:
        parts = self._parts.pop(chunk.square)
        self._log.add_work(result.device_id, 1, 0, result.seconds)
        keys = {tasks.PART_DEVICE_KEYS: sorted({part.device_id.key for part in parts})}
        stats = joined_stats([part.stats for part in parts]) | result.stats | keys
        self._commit_chunk(chunk, result.staged, stats)

    def _commit_chunk(self, chunk: Chunk, nodes: list[StagedNode], stats: dict[str, Any]) -> None:
        del self._unfinished[chunk.square]
        self._done.append((chunk, device_keys(stats)))
        inputs, stats = self._plan.chunk_fingerprint(chunk), stats | self._plan.numbering(chunk)
        for ledger, staged in zip(self._ledgers, nodes, strict=True):
            ledger.commit(ledger.writer.pyramid.leaf(chunk.square), inputs, staged, stats)
        self._job.chunk_stats.add(chunk, stats, resumed=False)
        self._executor.monitor.mark(chunk.square, ChunkState.DONE)
        self._progress.advance(self._plan.pixels(chunk))


def _copy(staging: Staging, on_workers: RunTasks | None, copies: Iterable[Copy]) -> list[object]:
    if on_workers:
        return on_workers(partial(tasks.assemble_task, staging, copy) for copy in copies)
    return copy_here(staging, copies)


def device_keys(stats: Mapping[str, Any]) -> set[str]:
    """Return the keys of the devices that had a hand in a chunk."""
    return {stats.get(tasks.DEVICE_KEY, ""), *stats.get(tasks.PART_DEVICE_KEYS, ())}
