"""The `Executor` protocol is the interface through which the job loop runs its tasks.

`execution.in_process` runs them in this process, and `cluster.executor` runs them on dask.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from tilepipe.core.grid import Window
from tilepipe.devices.faults import DeviceId, Fault
from tilepipe.errors import TilepipeError
from tilepipe.execution.progress import Monitor
from tilepipe.execution.run_log import RunLog
from tilepipe.execution.tasks import Outcome, TaskFunction

SPARE_TASKS = 2  # for each worker, so that no thread waits for the client


@dataclass(eq=False)
class Task:
    """A task pairs a function for a worker to run with the client's callback for its result."""

    name: str
    function: TaskFunction
    on_result: Callable[[Any], None]
    priority: int = 0
    chunk: Window | None = None  # the chunk that it warps, for the monitor
    # Their results are its last arguments, in any order, and are delivered before its own.
    needs: Sequence["Task"] = ()
    is_optional: bool = False  # if it fails on one of several machines, its result is None
    unpacked: Sequence[str] = ()  # keys in scratch, which make it quicker on its own machine
    on_error: Callable[[TilepipeError], None] | None = None  # if set, `wait` does not raise
    outcome: Outcome | None = None  # once it is delivered

    def deliver(self, outcome: Outcome, log: RunLog) -> None:
        self.outcome, self.needs = outcome, ()
        log.add_task(outcome.seconds, outcome.notices)
        self.on_result(outcome.result)

    def fail(self, error: BaseException) -> None:
        """Pass an error to `on_error`, or else raise it. An unforeseen one is always raised."""
        if not (self.on_error and isinstance(error, TilepipeError)):
            raise error
        self.on_error(error)


class WorkerInfo(NamedTuple):
    """A worker reports this once it has initialised its device for a job, or failed to."""

    machine: str = ""  # the same for workers that share unpacked sources
    device: DeviceId | None = None
    max_tasks: int | None = None  # set if its memory allows fewer tasks than it has threads
    unusable_reason: str = ""
    lacks_device: bool = False


@dataclass(eq=False)
class WorkerState:
    """The client keeps this state for each worker."""

    address: str
    threads: int
    info: WorkerInfo = WorkerInfo()  # noqa: RUF009 - it is immutable
    busy: int = 0  # tasks that were meant for it, and have not ended
    is_running: bool = True  # neither paused, nor leaving, nor gone
    last_seen: float = 0  # its latest heartbeat, by the scheduler's clock
    silent_seconds: float = 0  # since then

    def load(self) -> float:
        """Return how many tasks it has for each thread."""
        return self.busy / self.threads

    @property
    def is_fit(self) -> bool:
        return self.is_running and bool(self.info.device) and not self.info.unusable_reason


class Executor(Protocol):
    """An executor runs tasks on workers. Callbacks run in the caller's thread, inside `wait`."""

    monitor: Monitor
    # This is called as soon as a device is found to compute wrong results.
    on_wrong_numbers: Callable[[Fault], None] | None = None

    def workers(self) -> list[WorkerState]:
        """Return the workers that are fit for the job."""

    def spare_tasks(self, worker: WorkerState) -> int:
        """Return how many tasks a worker should have waiting, beyond those that it runs."""
        return SPARE_TASKS

    def submit(self, worker: WorkerState, task: Task) -> None:
        """Run `task` once its needs are met, on `worker` for preference."""

    def wait(self, backlog: int) -> None:
        """Handle whatever has finished, or wait briefly. A task's error is raised from here.

        `backlog` is how many tasks the caller has yet to submit.
        """

    def wake(self) -> None:
        """Have `wait` return soon. Any thread may call this."""

    def cancel(self, tasks: Container[Task] | None = None) -> None:
        """Drop these submitted tasks, or all, so that no result of theirs is delivered."""

    def release_local_workers(self) -> bool:
        """Stop the workers and return True, if this run started them all on this machine."""


def free_workers(executor: Executor) -> list[WorkerState]:
    """Return the workers that can take a task now, the least busy first."""
    free = (
        worker
        for worker in executor.workers()
        if worker.busy < (worker.info.max_tasks or worker.threads + executor.spare_tasks(worker))
    )
    return sorted(free, key=WorkerState.load)


def run_all(executor: Executor, name: str, functions: Iterable[TaskFunction]) -> list[object]:
    """Run tasks as workers have room for them, and return their results in order."""
    results: dict[int, object] = {}
    started = 0
    for started, function in enumerate(functions, 1):
        while not (free := free_workers(executor)):
            executor.wait(1)
        executor.submit(free[0], Task(name, function, partial(results.__setitem__, started)))
    while len(results) < started:
        executor.wait(0)
    return [result for _, result in sorted(results.items())]
