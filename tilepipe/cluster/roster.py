"""Set each worker up for a job as it joins, and keep track of which are fit to work."""

from __future__ import annotations  # older releases of dask have no generic Future

import pickle
import queue
import time
from collections.abc import Callable, Set
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker

from tilepipe.cluster.dask_internals import take_back
from tilepipe.cluster.quarantine import quarantined_faults
from tilepipe.cluster.tasks import ASK_VERSION, Greeting, InitWorker, greet, version_mismatch
from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.devices.faults import Fault
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution.executor import WorkerInfo, WorkerState
from tilepipe.execution.progress import Monitor
from tilepipe.execution.run_log import RunLog

_POLL_SECONDS = 0.5
_TAKE_BACK_SECONDS = 30  # in case a worker paused and resumed between two polls
_WARN_AFTER_SECONDS = 5  # the wait before warning that there are no workers
_SET_UP_SECONDS = 120  # the wait before warning that a worker has not replied
_SILENT_SECONDS = 60  # the wait before warning that a worker sends no heartbeats
_JOIN_WAIT_SECONDS = 15  # the wait for a usable worker to join, when none is usable


class Roster:
    """A roster lists a cluster's workers, each with what it said when it was greeted."""

    def __init__(
        self,
        client: Client,
        init: InitWorker,
        processes: WorkerProcesses | None,
        monitor: Monitor,
        log: RunLog,
    ) -> None:
        """Create the roster. `processes` is given only if this run started the workers itself."""
        self._client, self._processes, self._monitor, self._log = client, processes, monitor, log
        self.run, self._device = init.context.run, init.context.device
        self.is_local, self.uses_devices = processes is not None, self._device != "cpu"
        self.workers: dict[str, WorkerState] = {}  # by address
        self.left_out: frozenset[str] = frozenset()  # machines
        self.on_news: Callable[[], None] = lambda: None  # called on the client's event loop
        # As bytes, it can lie on a worker that has no tilepipe. dask copies it to each worker once.
        self._job = client.submit(bytes, pickle.dumps(init), key=f"job-{self.run}", priority=3)
        # A worker keeps this run's scratch for as long as the client holds its greeting.
        self._greetings: dict[str, Future[Any]] = {}
        self._asked_at: dict[str, float] = {}  # of the workers that have yet to reply
        self._replies: queue.SimpleQueue[tuple[str, Future[Any], Any]] = queue.SimpleQueue()
        self._faults: list[Fault] = []
        self._polled_at, self._has_begun = 0.0, False
        self._fit_before: list[WorkerState] = []
        self._last_usable_at = self._last_worker_at = self._took_back_at = time.monotonic()

    @property
    def fit(self) -> list[WorkerState]:
        return [worker for worker in self.workers.values() if worker.is_fit]

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers.values())

    def may_use_other_than(self, machines: Set[str]) -> bool:
        """Return whether a worker outside these machines is fit, or is still being set up."""
        infos = (worker.info for worker in self.workers.values() if worker.is_running)
        return any(not it.unusable_reason and it.machine not in machines for it in infos)

    def seconds_to_poll(self) -> float:
        is_starting = self._processes and len(self.workers) < self._processes.count_alive()
        return max(self._polled_at + (0.02 if is_starting else _POLL_SECONDS) - time.monotonic(), 0)

    def poll_if_due(self) -> bool:
        """Take workers' replies in. If it is time, ask dask for its workers, and return True."""
        while not self._replies.empty():
            self._on_reply(*self._replies.get())
        if self.seconds_to_poll():
            return False
        before, self._polled_at = self._polled_at, time.monotonic()
        present = self._client.scheduler_info(n_workers=-1)["workers"]
        for address in self.workers.keys() - present.keys():
            self._forget(address)
        for address in sorted(present.keys() - self.workers.keys()):
            self.workers[address] = WorkerState(address, present[address]["nthreads"])
            if self.is_local:
                self._greet(address)
            else:
                self._ask(address, "version", ASK_VERSION)
        for address, worker in self.workers.items():
            worker.is_running = present[address]["status"] in ("init", "running")
            self._warn_of_silence(worker, present[address]["last_seen"], self._polled_at - before)
        self._take_back([address for address, it in present.items() if it["status"] == "paused"])
        for address, asked_at in self._asked_at.items():
            if not self.is_local and self._polled_at > asked_at + _SET_UP_SECONDS:
                self._log.warn(
                    f"The worker {address} is still not set up for this job. It may be busy with "
                    "other work, or unable to connect to the other workers."
                )
        return True

    def take_faults(self) -> list[Fault]:
        """Return the device faults that greetings have reported since the last call."""
        faults, self._faults = self._faults, []
        return faults

    def lose_device(self, worker: WorkerState, reason: str) -> None:
        worker.info = worker.info._replace(unusable_reason=reason, lacks_device=True)

    def leave_out(self, machine: str, reason: str) -> None:
        self.left_out |= {machine}
        for worker in self.workers.values():
            if worker.info.machine == machine:
                self._set_info(worker, worker.info._replace(unusable_reason=reason))

    def release_local_workers(self) -> bool:
        if self._processes:
            self._processes.kill()
        return self.is_local

    def close(self) -> None:
        for future in (*self._greetings.values(), self._job):
            future.release()

    def _forget(self, address: str) -> None:
        self.workers.pop(address).is_running = False
        self._greetings.pop(address).release()
        self._asked_at.pop(address, None)

    def _warn_of_silence(self, worker: WorkerState, last_seen: float, seconds: float) -> None:
        """Add the `seconds` since the last poll to a worker's silence, or end it."""
        worker.silent_seconds += min(seconds, 1)  # a suspension of this process is no silence
        if last_seen != worker.last_seen:
            worker.last_seen, worker.silent_seconds = last_seen, 0
        if worker.silent_seconds > _SILENT_SECONDS:
            self._log.warn(
                f"The worker {worker.address} has been silent for {_SILENT_SECONDS} s. If its "
                "process is frozen, kill it, and its tasks will go to others."
            )

    def _take_back(self, paused: list[str]) -> None:
        """Warn of paused workers, and free any tasks that could be waiting beside a fit one."""
        for address in paused:
            self._log.warn(
                f"dask has paused the worker {address}, which is short of memory. Its tasks go to "
                "others, or wait. Give it more memory, or fewer threads."
            )
        before, self._fit_before = self._fit_before, self.fit
        is_due = before != self.fit or self._polled_at > self._took_back_at + _TAKE_BACK_SECONDS
        is_due = is_due and bool(self.fit)
        if is_due or (paused and any(self._client.processing(paused).values())):
            self._took_back_at = self._polled_at
            self._client.run_on_scheduler(take_back, self.run)

    def _greet(self, address: str) -> None:
        # A worker that hung has told only the scheduler, and its successor must not try the device.
        recorded = quarantined_faults(self._client) if self.uses_devices else []
        faults = [*self._log.faults.values(), *recorded]
        self._ask(address, "greet", greet, self.run, self._job, [tuple(it) for it in faults])

    def _ask(self, address: str, name: str, *call: Any) -> None:
        async def collect() -> None:
            try:
                reply = await future
            except BaseException as error:
                reply = error
            self._replies.put((address, future, reply))
            self.on_news()

        if address in self._greetings:
            self._greetings[address].release()
        key = f"{name}-{self.run}", address, time.monotonic_ns()
        future = self._client.submit(*call, key=key, workers=[address], priority=3)
        self._greetings[address], self._asked_at[address] = future, time.monotonic()
        future.client.loop.add_callback(collect)

    def _on_reply(self, address: str, future: Future[Any], reply: Any) -> None:
        if self._greetings.get(address) is not future:
            return
        worker = self.workers[address]
        del self._asked_at[address]
        if isinstance(reply, CancelledError):
            raise reply
        if isinstance(reply, KilledWorker):
            self._forget(address)
            if self._job.status == "error":  # dask blamed it, and would fail every later greeting
                self._job.retry()
        elif isinstance(reply, Greeting):
            self._faults += reply.faults
            self._log.add_task({}, reply.notices)
            self._set_info(worker, reply.info)
        elif mismatch := version_mismatch(reply):
            self._set_info(worker, WorkerInfo(unusable_reason=mismatch))
        else:
            self._greet(address)

    def _set_info(self, worker: WorkerState, info: WorkerInfo) -> None:
        if info.machine in self.left_out and not info.unusable_reason:
            info = info._replace(unusable_reason="its machine fails tasks that others can do.")
        if (reason := info.unusable_reason) and not (info.lacks_device or self.is_local):
            info = info._replace(unusable_reason=f"The worker {worker.address}: {reason}")
            self._log.warn(f"{info.unusable_reason} It is left out.")
        worker.info = info
        if info.device:
            self._has_begun = True
            self._monitor.set_device(worker.address, info.device)

    def require_fit_workers(self) -> None:
        """Warn if there are no workers, and give up if none of them is fit for the job."""
        now, infos = time.monotonic(), [worker.info for worker in self.workers.values()]
        if infos:
            self._last_worker_at = now
        elif not self.is_local and now - self._last_worker_at > _WARN_AFTER_SECONDS:
            self._log.warn("The cluster has no workers. Waiting for one.")
        lack_device = any(info.lacks_device for info in infos)
        may_join = not self.is_local and (lack_device or self._has_begun)
        if not (infos and all(info.unusable_reason for info in infos)):
            self._last_usable_at = now
        elif may_join and now - self._last_usable_at < _JOIN_WAIT_SECONDS:
            self._log.warn(
                f"No worker is fit for this job. Waiting {_JOIN_WAIT_SECONDS} s for one."
            )
        elif lack_device and self._log.faults:
            raise TilepipeError(
                f"run.device: `{self._device}` has no device left, as those that failed are "
                "quarantined. Fix the driver or set `device: auto`, then run the command again."
            )
        else:
            raise (TilepipeError if self._has_begun else Refused)(infos[0].unusable_reason)
