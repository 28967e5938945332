"""What dask runs: each task in a wrapper, and a first task that readies each worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from distributed import get_worker
from distributed.metrics import context_meter

from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.cluster.path_checks import check_paths
from tilepipe.cluster.workers.sizing import threads_that_fit, too_many_threads
from tilepipe.devices.faults import Fault, NoDevice
from tilepipe.errors import TilepipeError, notice
from tilepipe.execution.executor import TaskFunction, WorkerInfo
from tilepipe.execution.tasks import Outcome, TaskContext, WorkerResources, run_task
from tilepipe.io.entries import File


@dataclass(frozen=True, slots=True)
class TaskWrapper:
    """What dask runs."""

    function: TaskFunction
    quarantined: Sequence[Fault]

    def __call__(self) -> Outcome:
        resources = DeviceLockPlugin.here().resources
        resources.backends.quarantine(self.quarantined)
        try:
            return run_task(self.function, resources, context_meter.meter)
        except TilepipeError as error:
            # dask sends a bare Exception in the place of one whose causes it cannot pickle.
            error.__cause__ = error.__context__ = None
            raise


@dataclass(frozen=True, slots=True)
class InitWorker:
    """A worker's first task: it readies its device, and says what it has."""

    context: TaskContext
    chunk_size: int
    samples: Sequence[File] | None  # for it to find, unless it is the client's own

    def __call__(self, worker: WorkerResources) -> WorkerInfo:
        try:
            max_tasks = None if self.samples is None else self._check(self.samples)
            machine = worker.scratch(self.context).identity
            DeviceLockPlugin.here().keep_while_wanted(self.context.run)
            return WorkerInfo(machine, worker.backend(self.context)[1], max_tasks)
        except TilepipeError as error:
            return WorkerInfo(unusable_reason=str(error), lacks_device=isinstance(error, NoDevice))

    def _check(self, samples: Sequence[File]) -> int | None:
        check_paths(samples, [writer.location for writer in self.context.writers])
        threads, memory = get_worker().state.nthreads, get_worker().memory_manager.memory_limit
        if memory and (fit := threads_that_fit(memory, self.chunk_size)) < threads:
            notice(too_many_threads(threads, fit, memory))
            return fit
        return None
