"""Start and stop the worker processes of a local cluster.

They start before the job is planned, since their imports and initialising a GPU take longer than
planning does. This module imports little, for the same reason.
"""

import signal

from tilepipe.cluster.workers.supervisor import WorkerProcess, exit_cause
from tilepipe.config import Config, Run
from tilepipe.core.process_setup import usable_cores, usable_memory
from tilepipe.devices.discover import might_have_device
from tilepipe.errors import TilepipeError

# With more cores per process, threads wait for the GIL. Threads that use a GPU hold the GIL more.
_CORES_PER_PROCESS, _CORES_PER_GPU_PROCESS = 4, 2
_MAX_GPU_PROCESSES = 4  # this many keep a GPU busy, and each takes some of its memory
_BYTES_PER_PROCESS = 2 << 30  # with less, a worker may have no room for one chunk


def local_workers(run: Run, least_bytes: int = 0) -> int:
    """Return how many workers a local cluster has, assuming at most one GPU.

    Once the job is planned, `least_bytes` is what a worker needs for one of its chunks.
    """
    if run.workers or run.threads or run.memory_limit:  # each worker would get this much
        return run.workers or 1
    memory, has_device = usable_memory(), might_have_device(run.device)
    count = processes_for(usable_cores(), memory, has_device=has_device)
    return max(min(count, memory // (least_bytes or 1)), 1)


def processes_for(cores: int, memory: int, *, has_device: bool) -> int:
    """Return how many worker processes suit a machine with these cores and bytes of memory."""
    count = cores // _CORES_PER_PROCESS
    if has_device:
        count = max(min(cores // _CORES_PER_GPU_PROCESS, _MAX_GPU_PROCESSES), count // 2)
    return max(min(count, memory // _BYTES_PER_PROCESS), 1)


def has_processes(run: Run) -> bool:
    """Return whether a local cluster would have worker processes, to use a GPU or more cores."""
    return not run.scheduler and (might_have_device(run.device) or local_workers(run) > 1)


class WorkerProcesses:
    """This class owns the worker processes of a local cluster.

    It starts none if the job has a remote scheduler, or if its one worker can run in this process.
    """

    def __init__(self, config: Config) -> None:
        self._config, run = config, config.run
        self.started = [self._start() for _ in range(local_workers(run) * has_processes(run))]

    def complete(self, least_bytes: int) -> int:
        """Keep as many processes as fit, the same number for each GPU, and return the count."""
        while len(self.started) > local_workers(self._config.run, least_bytes):
            self.started.pop().stop()
        if self.started and not self._config.run.workers:
            more = -len(self.started) % max(self.started[0].count_devices(), 1)
            self.started += [self._start() for _ in range(more)]
        return len(self.started) or 1

    def count_alive(self) -> int:
        """Return how many workers to expect, and raise if they have all died for good."""
        codes = [process.exit_code for process in self.started]
        if codes and None not in codes:
            code, advice = codes[0] or 0, ". Find what is ending them"
            if code > 0:
                advice = ". Mend what they printed above"
            elif code == -signal.SIGKILL:
                advice = ", perhaps out of memory. Lower `run.threads` or `run.chunk_size`"
            raise TilepipeError(
                f"The workers keep dying ({exit_cause(code)}){advice}, then run the same command "
                "again."
            )
        return codes.count(None) or 1

    def kill(self) -> None:
        """Kill the processes without waiting, since releasing a GPU takes a third of a second."""
        for process in self.started:
            process.kill()

    def close(self) -> None:
        self.kill()
        for process in self.started:
            process.stop()

    def _start(self) -> WorkerProcess:
        run = self._config.run
        return WorkerProcess(run.device, self._config.target.resampling, run.device_timeout)
