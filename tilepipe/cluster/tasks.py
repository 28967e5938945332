"""What dask runs: each task in a wrapper, and a first task that readies each worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distributed import get_worker
from distributed.metrics import context_meter

from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.cluster.path_checks import check_paths
from tilepipe.cluster.workers.sizing import threads_that_fit, too_many_threads
from tilepipe.core.stages import timing_stages
from tilepipe.devices.faults import DeviceId, Fault, NoDevice
from tilepipe.errors import TilepipeError, collect_notices, notice
from tilepipe.execution.tasks import Outcome, TaskContext
from tilepipe.io.entries import File


@dataclass(frozen=True, slots=True)
class TaskWrapper:
    """What dask runs."""

    task: Callable[[], object]
    quarantined: Sequence[Fault]

    def __call__(self) -> Outcome:
        backend_pool = DeviceLockPlugin.here().backend_pool
        backend_pool.quarantine(self.quarantined)
        with timing_stages(context_meter.meter) as seconds, collect_notices() as notices:
            try:
                result = self.task()
            except TilepipeError as error:
                # dask sends a bare Exception in the place of one whose causes it cannot pickle.
                error.__cause__ = error.__context__ = None
                raise
        news = [
            fault for fault in list(backend_pool.faults.values()) if fault not in self.quarantined
        ]
        return Outcome(result, seconds, notices, news)


class WorkerInfo(NamedTuple):
    machine: str = ""  # the same for workers that share unpacked sources
    device: DeviceId | None = None
    most_tasks: int | None = None  # at once, where memory allows fewer than it has threads
    unusable_reason: str = ""  # why it is of no use
    lacks_device: bool = False


@dataclass(frozen=True, slots=True)
class InitWorker:
    """A worker's first task: it readies its device, and says what it has."""

    context: TaskContext
    chunk_size: int
    samples: Sequence[File] | None  # for it to find, unless it is the client's own

    def __call__(self) -> WorkerInfo:
        try:
            most_tasks = None if self.samples is None else self._check(self.samples)
            machine = self.context.scratch().identity
            DeviceLockPlugin.here().keep_while_wanted(self.context.run)
            return WorkerInfo(machine, self.context.backend()[1], most_tasks)
        except TilepipeError as error:
            return WorkerInfo(unusable_reason=str(error), lacks_device=isinstance(error, NoDevice))

    def _check(self, samples: Sequence[File]) -> int | None:
        check_paths(samples, [writer.location for writer in self.context.writers])
        threads, memory = get_worker().state.nthreads, get_worker().memory_manager.memory_limit
        if memory and (fit := threads_that_fit(memory, self.chunk_size)) < threads:
            notice(too_many_threads(threads, fit, memory))
            return fit
        return None
