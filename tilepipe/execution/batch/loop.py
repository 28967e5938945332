"""Run a batch's jobs on one executor, enough at a time to keep every worker busy.

Each job has a thread that claims its outputs, waits until they are computed, and publishes them.
Only the main thread touches the executor. It hands out the tasks of the oldest job first, so a
large file takes all the workers, and small files run side by side.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any

from tilepipe.core.grid import Window
from tilepipe.core.log import logger
from tilepipe.core.threads import in_parallel
from tilepipe.devices.faults import Fault
from tilepipe.errors import DamagedStaging, TilepipeError, collect_notices
from tilepipe.execution.batch.files import Batch, SourceFile
from tilepipe.execution.batch.job_executor import JobExecutor
from tilepipe.execution.batch.planning import Planned
from tilepipe.execution.batch.suspects import to_redo, withdraw_if_suspect
from tilepipe.execution.executor import Executor, Task, WorkerState, free_workers
from tilepipe.execution.job_loop import JobLoop
from tilepipe.execution.prepare import PreparedJob, check_outputs, claim_outputs, plan_outputs
from tilepipe.execution.progress import ChunkState, Progress
from tilepipe.execution.run_log import RunLog
from tilepipe.execution.scope import Scope
from tilepipe.execution.tasks import TaskFunction
from tilepipe.execution.workload import Workload
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch

_MAX_CLAIMS = 128  # at one time; each keeps two files open, and a process may have only 1024
_JOBS_PER_THREAD, _SPARE_JOBS = 2, 4  # some are being claimed or published, and compute nothing
_MAX_COPIES = 32  # of one job at a time, when workers publish it


class _Share(Progress):
    """This counts one job's chunks towards the batch's bar, each once, even if it is redone."""

    def __init__(self, whole: Progress, counted: int) -> None:
        self._whole, self._done, self._counted = whole, counted, counted

    def begin(self, total: int, done: int) -> None:
        self._done = done
        self.reach(done)

    def advance(self, pixels: int) -> None:
        self._done += 1
        self.reach(self._done, pixels)

    def reach(self, chunks: int, pixels: int = 0) -> None:
        while self._counted < chunks:
            self._counted += 1
            self._whole.advance(pixels)


@dataclass(eq=False)
class _Entry:
    """An entry follows one file's job through the batch."""

    file: SourceFile
    job: PreparedJob
    places: dict[Window, Window]  # of its chunks on the dashboard's map
    progress: _Share
    is_suspect: bool = False  # a faulty device had a hand in what was published


@dataclass(eq=False)
class _Computing:
    """This holds a job whose outputs are claimed, and whose thread waits for `done`."""

    loop: JobLoop
    executor: JobExecutor
    done: Future[JobLoop]
    has_begun: bool = False


@dataclass
class BatchLoop:
    """A batch loop computes and publishes the planned jobs, and notes in `batch` those that fail.

    Close it after the executor, so that no task is running when the claims are given up.
    """

    batch: Batch
    planned: Planned
    scratch: Scratch
    log: RunLog
    progress: Progress
    overwrite: bool
    update: bool

    def __post_init__(self) -> None:
        self._entries = [*self._placed()]
        self._queued = deque(self._entries)
        self._backlog = sum(len(it.places) for it in self._entries)  # the queued jobs' chunks
        self._computing: list[_Computing] = []
        self._published: list[_Entry] = []
        self._copies: deque[Task] = deque()
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()  # for the main thread
        self._max_jobs = max(_MAX_CLAIMS // len(self.batch.config.outputs), 1)
        self._threads, self._running = ThreadPoolExecutor(self._max_jobs, "file"), 0
        self._awaited: set[Future[Any]] = set()
        self._lock, self._is_closed = Lock(), False

    def scope(self) -> Scope:
        """Return the batch's scope. It has no chunks if all the jobs are finished already."""
        wanted = [it for it in self._entries if _has_work(it.job)]
        outputs = [Location.of(it.path) for it in self.batch.config.outputs]
        return Scope(
            [it.job.plan for it in wanted or self._entries],
            [chunk for it in wanted for chunk in it.job.plan.chunks],
            Workload.total([_workload(it.job) for it in wanted or self._entries[:1]]),
            (),
            outputs,
            {
                it.places[chunk.square]: it.job.plan.pixels(chunk)
                for it in self._entries
                for chunk in it.job.plan.chunks
            },
        )

    def run(self, executor: Executor) -> Planned:
        """Run every job to its end, and return those that succeeded."""
        self._executor, executor.on_wrong_numbers = executor, self._revoke
        to_do = [at for it in self._entries if _has_work(it.job) for at in it.places.values()]
        for place in to_do:
            executor.monitor.mark(place, ChunkState.WAITING)
        executor.monitor.set_phase("computing")
        if to_do:
            self.progress.begin(self._backlog, self._backlog - len(to_do))
        with self.log.phase("compute"):
            while self._step():
                unsubmitted = sum(it.loop.unsubmitted for it in self._computing)
                executor.wait(self._backlog + unsubmitted + (not executor.workers()))
        self.progress.end()
        return [(it.file, it.job) for it in self._entries if it.file.path not in self.batch.failed]

    def close(self) -> None:
        """End the jobs' threads. Those that were waiting keep their staged work."""
        with self._lock:
            self._is_closed = True
            for future in list(self._awaited):
                future.cancel()
        self._threads.shutdown(cancel_futures=True)
        for entry in self._entries:  # it may have been published just now, or only in part
            withdraw_if_suspect(entry.job, self.log)

    def _placed(self) -> Iterator[_Entry]:
        """Yield the entries, with all their chunks laid out in turn on a map that is square."""
        total, size = (
            sum(len(job.plan.chunks) for _, job in self.planned),
            self.batch.config.run.chunk_size,
        )
        side = size * math.ceil(math.sqrt(total))
        squares = Window(0, 0, side, side).squares(size)
        for file, job in self.planned:
            places = {chunk.square: next(squares) for chunk in job.plan.chunks}
            counted = 0 if _has_work(job) else len(places)
            yield _Entry(file, job, places, _Share(self.progress, counted))

    def _step(self) -> bool:
        """Do all that the main thread can without waiting, and return whether any job is left."""
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()
        workers = self._executor.workers()
        room = _JOBS_PER_THREAD * sum(it.threads for it in workers) + _SPARE_JOBS
        while self._queued and self._running < min(room, self._max_jobs):
            entry = self._queued.popleft()
            self._running, self._backlog = self._running + 1, self._backlog - len(entry.places)
            self._threads.submit(self._do, entry).add_done_callback(partial(self._post_end, entry))
        while self._copies and workers:
            self._executor.submit(min(workers, key=WorkerState.load), self._copies.popleft())
        self._computing = [it for it in self._computing if self._advance(it)]
        return bool(self._running)

    def _advance(self, each: _Computing) -> bool:
        """Hand out a job's next tasks, and return whether it is still computing."""
        each.has_begun = each.has_begun or bool(free_workers(self._executor))
        if each.has_begun and not each.executor.error:
            try:
                each.loop.hand_out()
            except TilepipeError as error:
                each.executor.fail(error)
        if each.executor.error:
            each.executor.cancel()
            each.done.set_exception(each.executor.error)
        elif each.loop.is_computed:
            each.done.set_result(each.loop)
        return not each.done.done()

    def _start(self, entry: _Entry, done: Future[JobLoop]) -> None:
        job, executor = entry.job, JobExecutor(self._executor, entry.job, entry.places)
        by_rows = _workload(job).suits_rows and not self.batch.config.run.scheduler
        loop = JobLoop(job, executor, entry.progress, self.log, by_rows=by_rows, in_batch=True)
        loop.begin()
        self._computing.append(_Computing(loop, executor, done))

    def _start_copy(self, function: TaskFunction, done: Future[object]) -> None:
        def fail(error: TilepipeError) -> None:
            self._inbox.put(partial(self._executor.cancel, [task]))
            done.set_exception(error)

        self._copies.append(task := Task("assemble", function, done.set_result, 1, on_error=fail))

    def _end(self, entry: _Entry, ended: Future[None]) -> None:
        self._running -= 1
        entry.job.ledgers.clear()
        entry.progress.reach(len(entry.places))
        state = ChunkState.DONE
        try:
            ended.result()
            self._published.append(entry)
        except TilepipeError as error:
            logger.info("%a failed: %a", entry.file.path, str(error))
            self.batch.failed[entry.file.path], state = str(error), ChunkState.FAILED
        for place in entry.places.values():
            self._executor.monitor.mark(place, state)
        if state is ChunkState.DONE:
            self._requeue_suspects([entry])

    def _revoke(self, fault: Fault) -> None:
        for each in self._computing:
            each.loop.revoke(fault)
        self._requeue_suspects(self._published.copy())

    def _requeue_suspects(self, entries: list[_Entry]) -> None:
        """Queue again each published job in which a device that gives wrong numbers had a hand."""
        for entry in entries:
            if keys := withdraw_if_suspect(old := entry.job, self.log):
                self.log.revoked.update(keys)
                entry.job, entry.is_suspect = to_redo(old), True
                self._published.remove(entry)
                self._queued.appendleft(entry)
                self._backlog += len(entry.places)

    # The methods below run in the jobs' own threads.

    def _do(self, entry: _Entry) -> None:
        with collect_notices(self.log.warn):
            try:
                self._attempt(entry)
            except DamagedStaging:
                self.log.warn(f"{entry.file.path}: some staged work was damaged. Redoing it.")
                self._plan_again(entry)
                self._attempt(entry)

    def _plan_again(self, entry: _Entry) -> None:
        config, mode = entry.file.config, self._mode(entry)
        job = plan_outputs(config, self.scratch, entry.file.found, **mode)
        job.doubted = entry.job.doubted
        check_outputs(config, job, **mode)
        entry.job = job

    def _mode(self, entry: _Entry) -> dict[str, bool]:
        redo = entry.is_suspect
        return {"overwrite": self.overwrite or redo, "update": self.update and not redo}

    def _attempt(self, entry: _Entry) -> None:
        job, config = entry.job, entry.file.config
        with claim_outputs(config, job, **self._mode(entry)):
            for warning in job.warnings:
                self.log.warn(warning)
            if not job.ledgers:
                return
            job.confirm_publishable()
            loop: JobLoop = self._await(partial(self._start, entry))
            for warning in loop.warnings():
                self.log.warn(f"{entry.file.path}: {warning}")
            by_workers = job.publishes_on_workers or config.run.scheduler
            loop.publish(self._copy_on_workers if by_workers else None)

    def _copy_on_workers(self, functions: Iterable[TaskFunction]) -> list[object]:
        starts = (partial(self._start_copy, function) for function in functions)
        return list(in_parallel(self._await, starts, _MAX_COPIES))

    def _await(self, start: Callable[[Future[Any]], None]) -> Any:
        """Have the main thread call `start` with a future, and wait for that future's result."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self._awaited.add(future := Future[Any]())
        future.add_done_callback(self._awaited.discard)
        self._post(partial(start, future))
        return future.result()

    def _post_end(self, entry: _Entry, ended: Future[None]) -> None:
        self._post(partial(self._end, entry, ended))

    def _post(self, call: Callable[[], None]) -> None:
        self._inbox.put(call)
        self._executor.wake()


def _has_work(job: PreparedJob) -> bool:
    return any(job.outputs.values())


def _workload(job: PreparedJob) -> Workload:
    return Workload.of(job.plan, job.plan.chunks, [writer.location for writer in job.writers])
