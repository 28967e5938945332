"""The workers of one run as the client sees them, and the bounded window of tasks on them.

Each task is pinned to its worker. When that worker or its device is lost, the task is started
again from here, so that it only ever reaches a worker that is fit for it.
"""

from __future__ import annotations

import itertools
import queue
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker

from tilepipe.cluster.quarantine import quarantined_faults, record_fault
from tilepipe.cluster.tasks import InitWorker, TaskWrapper, WorkerInfo
from tilepipe.cluster.versions import ASK_VERSION, version_mismatch
from tilepipe.devices.faults import DeviceFailed, DeviceId, Fault, NoDevice
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution.progress import ChunkState
from tilepipe.execution.usage import Usage

Result = TypeVar("Result")

_SPARE_TASKS = 2  # for each worker, so that no thread waits for the client
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 5  # before saying that there are no workers
_LATECOMER_SECONDS = 15  # for a worker with a device to join others that have none
_MAX_DEATHS = 5  # of workers that had one task

# A continent's COG has a header of 20 MB, which one task carries.
warnings.filterwarnings("ignore", "Sending large graph")


@dataclass
class WorkerState:
    address: str
    threads: int
    info: WorkerInfo | None = None  # until its device is ready
    busy: int = 0
    held: list[Future[Any]] = field(default_factory=list)  # it keeps its scratch while these last

    @property
    def machine(self) -> str:
        return self.info.machine if self.info else ""

    @property
    def has_room(self) -> bool:
        most = self.info and self.info.most_tasks
        return self.busy < (most or self.threads + _SPARE_TASKS)


@dataclass
class _PendingTask:
    name: str
    task: Callable[[], Any]
    then: Callable[[Any], None]
    priority: int
    about: str
    watch: Callable[[ChunkState], None]
    deaths: int = 0

    @property
    def is_greeting(self) -> bool:
        return isinstance(self.task, InitWorker) or self.task is ASK_VERSION


class DaskExecutor:
    """All callbacks run in the caller's thread, inside `wait`."""

    def __init__(
        self,
        client: Client,
        greet: InitWorker,
        warn: Callable[[str], None],
        supervise: Callable[[], int] | None,
        usage: Usage,
    ) -> None:
        """`supervise`, where the workers are our own, gives how many to expect, or raises."""
        self.workers: dict[str, WorkerState] = {}
        self.on_wrong_numbers: Callable[[Fault], None] | None = None
        self._client, self._warn, self._supervise = client, warn, supervise
        self._greet_task, self._context, self._usage = greet, greet.context, usage
        self._running: dict[Future[Any], tuple[WorkerState, _PendingTask]] = {}
        self._retry_queue: deque[_PendingTask] = deque()
        self._finished: queue.SimpleQueue[tuple[Future[Any], Any]] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._polled_at, self._under_way = 0.0, False
        self._hopeful_at = self._company_at = time.monotonic()

    def able(self) -> list[WorkerState]:
        """Workers whose device is ready."""
        return [m for m in self.workers.values() if m.info and m.info.device]

    def machines(self) -> Counter[str]:
        """Their threads, by machine."""
        threads: Counter[str] = Counter()
        for worker in self.able():
            threads[worker.machine] += worker.threads
        return threads

    def devices(self) -> Counter[DeviceId]:
        """Their threads, by device."""
        threads: Counter[DeviceId] = Counter()
        for worker in self.workers.values():
            if worker.info and worker.info.device:
                threads[worker.info.device] += worker.threads
        return threads

    def with_room(self) -> Iterator[WorkerState]:
        """Workers that can take a task now, the least busy first."""
        spare = [m for m in self.able() if m.has_room]
        return iter(sorted(spare, key=lambda worker: worker.busy / worker.threads))

    def start(
        self,
        worker: WorkerState,
        name: str,
        task: Callable[[], Result],
        then: Callable[[Result], None],
        *,
        priority: int = 0,
        about: str = "",
        watch: Callable[[ChunkState], None] = lambda state: None,
    ) -> None:
        """Run `task` on `worker`, or on another should that worker or its device fail.

        For the dashboard, `about` goes in the task's key, and `watch` hears of each attempt.
        """
        self._submit(worker, _PendingTask(name, task, then, priority, about, watch))

    def wait(self) -> None:
        """Handle whatever has finished, waiting briefly if nothing has."""
        expecting = self._supervise and len(self.workers) < self._supervise()
        interval = 0.02 if expecting else _POLL_SECONDS
        if time.monotonic() - self._polled_at > interval:
            self._poll_workers()
        with suppress(queue.Empty):
            self._handle(*self._finished.get(timeout=interval))
        while not self._finished.empty():
            self._handle(*self._finished.get())
        while self._retry_queue and (worker := next(self.with_room(), None)):
            self._submit(worker, self._retry_queue.popleft())

    def run_all(self, name: str, tasks: Iterable[Callable[[], Result]]) -> list[Result]:
        results: dict[int, Result] = {}
        started = 0
        for started, task in enumerate(tasks, 1):
            while not (worker := next(self.with_room(), None)):
                self.wait()
            self.start(worker, name, task, partial(results.__setitem__, started))
        while len(results) < started:
            self.wait()
        return [result for _, result in sorted(results.items())]

    def drop_tasks(self) -> None:
        """Nothing more is heard of those that were started."""
        self._retry_queue.clear()
        for future, (_, pending) in list(self._running.items()):
            if not pending.is_greeting:
                self._take_back(future)

    def close(self) -> None:
        for future in list(self._running):
            self._take_back(future)
        for address in list(self.workers):
            self._remove_worker(address)

    def _submit(self, worker: WorkerState, pending: _PendingTask) -> None:
        task, faults = pending.task, tuple(self._usage.faults.values())
        number = next(self._numbers)
        future = self._client.submit(
            task if task is ASK_VERSION else TaskWrapper(task, faults),
            key=(f"{pending.name}-{self._context.run}", *filter(None, [pending.about]), number),
            workers=[worker.address],
            priority=pending.priority,
        )
        worker.busy += 1
        pending.watch(ChunkState.RUNNING)
        self._running[future] = worker, pending
        assert self._client.loop, "the client is connected"
        self._client.loop.add_callback(self._collect, future)

    async def _collect(self, future: Future[Any]) -> None:
        try:
            outcome = await future
        except BaseException as error:  # a cancellation too: `wait` must hear of it
            outcome = error
        self._finished.put((future, outcome))

    def _take_back(self, future: Future[Any]) -> _PendingTask:
        worker, pending = self._running.pop(future)
        worker.busy -= 1
        if pending.is_greeting:
            worker.held.append(future)
        else:
            future.release()
        return pending

    def _handle(self, future: Future[Any], outcome: Any) -> None:
        if future not in self._running:
            return
        worker, _ = self._running[future]
        pending = self._take_back(future)
        if isinstance(outcome, KilledWorker):
            self._on_worker_lost(pending)
        elif pending.task is ASK_VERSION and not isinstance(outcome, CancelledError):
            pending.then(outcome)
        elif isinstance(outcome, DeviceFailed):
            pending.watch(ChunkState.FAILED)
            self._retry_queue.append(pending)
            self._quarantine([outcome.fault])
        elif isinstance(outcome, NoDevice):
            pending.watch(ChunkState.WAITING)
            self._retry_queue.append(pending)
            self._greet_again(worker)
        elif isinstance(outcome, BaseException):
            pending.watch(ChunkState.FAILED)
            raise outcome
        else:
            for text in outcome.notices:
                self._warn(text)
            self._usage.stages.update(outcome.seconds)
            pending.then(outcome.result)
            self._quarantine(outcome.faults)

    def _on_worker_lost(self, pending: _PendingTask) -> None:
        pending.watch(ChunkState.FAILED)
        pending.deaths += 1
        if pending.deaths == _MAX_DEATHS:
            raise TilepipeError(
                f"{_MAX_DEATHS} workers died over one {pending.name} task, most likely out of "
                "memory. Lower `run.chunk_size` or the threads, then run the same command again."
            )
        if not pending.is_greeting:
            self._retry_queue.append(pending)

    def _quarantine(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            known = self._usage.faults.get(fault.device_id.key)
            if known and known.wrong_numbers >= fault.wrong_numbers:
                continue
            self._usage.faults[fault.device_id.key] = fault
            if fault.wrong_numbers and self.on_wrong_numbers:
                self.on_wrong_numbers(fault)
            record_fault(self._client, fault)
            self._warn(f"{fault.device_id} is quarantined: {fault.reason}")
            for pending in [
                *self._retry_queue,
                *(pending for _, pending in self._running.values()),
            ]:
                pending.deaths = 0  # the device explains them
            for worker in self.able():
                if worker.info and worker.info.device == fault.device_id:
                    self._greet_again(worker)

    def _poll_workers(self) -> None:
        self._polled_at = time.monotonic()
        threads: dict[str, int] = self._client.nthreads()
        for address in self.workers.keys() - threads.keys():
            self._remove_worker(address)
        if threads and self._context.device != "cpu":
            self._quarantine(quarantined_faults(self._client))
        for address in sorted(threads.keys() - self.workers.keys()):
            worker = self.workers[address] = WorkerState(address, threads[address])
            if self._supervise:
                self._greet(worker)
            else:
                self.start(worker, "version", ASK_VERSION, partial(self._versioned, worker))
        self._check_prospects()

    def _remove_worker(self, address: str) -> None:
        gone = self.workers.pop(address)
        for future in [f for f, (worker, _) in self._running.items() if worker is gone]:
            self._on_worker_lost(self._take_back(future))
        for future in gone.held:
            future.release()

    def _versioned(self, worker: WorkerState, version: object) -> None:
        if mismatch := version_mismatch(version):
            self._greeted(worker, WorkerInfo(unusable_reason=mismatch))
        else:
            self._greet(worker)

    def _greet(self, worker: WorkerState) -> None:
        self.start(worker, "greet", self._greet_task, partial(self._greeted, worker), priority=3)

    def _greet_again(self, worker: WorkerState) -> None:
        if worker.info and worker.info.device:
            worker.info = None
            self._greet(worker)

    def _greeted(self, worker: WorkerState, info: WorkerInfo) -> None:
        if info.unusable_reason and not info.lacks_device and not self._supervise:
            info = info._replace(
                unusable_reason=f"The worker {worker.address}: {info.unusable_reason}"
            )
            self._warn(f"{info.unusable_reason} It is left out.")
        worker.info = info
        self._under_way |= info.device is not None
        if info.device and info.device.key in self._usage.faults:
            self._greet_again(worker)

    def _check_prospects(self) -> None:
        """Say so if there are no workers, and give up if none of them is fit for the job."""
        now, infos = time.monotonic(), [worker.info for worker in self.workers.values()]
        if infos:
            self._company_at = now
        elif not self._supervise and now - self._company_at > _PATIENCE_SECONDS:
            self._warn("The cluster has no workers. Waiting for one.")

        unfit = [info for info in infos if info and not info.device]
        lack_device = any(info.lacks_device for info in unfit)
        may_join = not self._supervise and (lack_device or self._under_way)
        if not unfit or len(unfit) < len(infos):
            self._hopeful_at = now
        elif may_join and now - self._hopeful_at < _LATECOMER_SECONDS:
            self._warn(f"No worker is fit for this job. Waiting {_LATECOMER_SECONDS} s for one.")
        elif lack_device and self._usage.faults:
            raise TilepipeError(
                f"run.device: `{self._context.device}` has no device left, as those that failed "
                "are quarantined. Mend the driver or set `device: auto`, then run the command "
                "again."
            )
        else:
            raise (TilepipeError if self._under_way else Refused)(unfit[0].unusable_reason)
