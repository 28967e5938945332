"""The `Executor` protocol is the interface through which the job loop runs its tasks.

`execution.in_process` runs them in this process, and `cluster.executor` runs them on dask.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from tilepipe.core.grid import Window
from tilepipe.devices.faults import DeviceId, Fault
from tilepipe.execution.progress import Monitor
from tilepipe.execution.tasks import WorkerResources

TaskFunction = Callable[[WorkerResources], Any]

_SPARE_TASKS = 2  # for each worker, so that no thread waits for the client


@dataclass
class Task:
    """A task pairs a function for a worker to run with the client's callback for its result."""

    name: str
    function: TaskFunction
    on_result: Callable[[Any], None]
    priority: int = 0
    chunk: Window | None = None  # the chunk that it warps, for the monitor
    lost_workers: int = 0  # how many workers died while it was assigned to them


class WorkerInfo(NamedTuple):
    """A worker reports this once it has initialised its device for a job, or failed to."""

    machine: str = ""  # the same for workers that share unpacked sources
    device: DeviceId | None = None
    max_tasks: int | None = None  # set if its memory allows fewer tasks than it has threads
    unusable_reason: str = ""
    lacks_device: bool = False


@dataclass
class WorkerState:
    """The client keeps this state for each worker."""

    address: str
    threads: int
    info: WorkerInfo = WorkerInfo()  # noqa: RUF009 - it is immutable
    busy: int = 0  # tasks that were submitted to it, and have not ended


class Executor(Protocol):
    """An executor runs tasks on workers. Callbacks run in the caller's thread, inside `wait`."""

    monitor: Monitor
    # This is called as soon as a device is found to compute wrong results.
    on_wrong_numbers: Callable[[Fault], None] | None = None

    def workers(self) -> list[WorkerState]:
        """Return the workers whose device is ready."""

    def submit(self, worker: WorkerState, task: Task) -> None:
        """Run `task` on `worker`, or on another if that worker or its device fails."""

    def wait(self) -> None:
        """Handle whatever has finished, or wait briefly. A task's error is raised from here."""

    def cancel_all(self) -> None:
        """Drop the tasks that were submitted, so that no result of theirs is delivered."""

    def release_local_workers(self) -> bool:
        """Stop the workers and return True, if this run started them all on this machine."""


def free_workers(executor: Executor) -> list[WorkerState]:
    """Return the workers that can take a task now, the least busy first."""
    workers = executor.workers()
    free = [it for it in workers if it.busy < (it.info.max_tasks or it.threads + _SPARE_TASKS)]
    return sorted(free, key=lambda worker: worker.busy / worker.threads)


def run_all(executor: Executor, name: str, functions: Iterable[TaskFunction]) -> list[object]:
    """Run tasks as workers have room for them, and return their results in order."""
    results: dict[int, object] = {}
    started = 0
    for started, function in enumerate(functions, 1):
        while not (free := free_workers(executor)):
            executor.wait()
        executor.submit(free[0], Task(name, function, partial(results.__setitem__, started)))
    while len(results) < started:
        executor.wait()
    return [result for _, result in sorted(results.items())]
