"""Start a dask cluster on this machine, listening only on loopback."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client, Scheduler
from distributed.utils import LoopRunner

from tilepipe.cluster.dashboard.plugin import start_scheduler
from tilepipe.cluster.network import LOOPBACK
from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.cluster.workers.settings import quiet_dask, start_worker
from tilepipe.cluster.workers.sizing import worker_size
from tilepipe.config import Run
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.io import location


async def _start_scheduler() -> Scheduler:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")  # dask picks a free port
        dashboard = f"{LOOPBACK}:8787"
        return await start_scheduler(dashboard_address=dashboard, host=LOOPBACK, protocol="tcp")


@contextmanager
def local_cluster(run: Run, processes: WorkerProcesses) -> Iterator[Client]:
    """Start a scheduler, connect the worker processes to it, and yield a client.

    If there are no worker processes, one worker runs in this process.
    """
    with ExitStack() as stack:
        stack.enter_context(quiet_dask())
        runner = LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        scheduler = runner.run_sync(_start_scheduler)
        stack.callback(runner.run_sync, scheduler.close)
        stack.callback(processes.close)
        client = stack.enter_context(
            Client(scheduler.address, loop=runner.loop, set_as_default=False)
        )

        threads, memory = worker_size(run, processes.complete())
        settings = {"scheduler": scheduler.address, "threads": threads, "memory": memory}
        for process in processes.started:
            process.join(settings | {"keyring": location.keyring})
        if not processes.started:
            worker = runner.run_sync(start_worker, settings, BackendPool())
            stack.callback(runner.run_sync, worker.close)
        yield client
