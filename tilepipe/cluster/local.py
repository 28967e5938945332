"""Start a dask cluster on this machine, listening only on loopback."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, Scheduler

from tilepipe.cluster.dashboard.plugin import start_scheduler
from tilepipe.cluster.dask_internals import LoopRunner, forget_servers
from tilepipe.cluster.network import LOOPBACK
from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.cluster.workers.settings import quiet_dask, start_worker
from tilepipe.config import Run
from tilepipe.core.log import ignoring_warnings, logger
from tilepipe.core.process_setup import usable_memory
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.errors import Refused, notice
from tilepipe.execution.sizing import Needs, worker_size
from tilepipe.io.worker_options import options_to_send


async def _start_scheduler(dashboard: str | bool | None) -> Scheduler:
    usual = f"{LOOPBACK}:{0 if dashboard is False else 8787}"
    address = dashboard if isinstance(dashboard, str) else usual
    with (
        ignoring_warnings("Port .* is already in use"),  # dask picks a free port
        # After a suspension it would take every worker for dead. The roster warns of a silent one.
        dask.config.set({"distributed.scheduler.worker-ttl": None}),
    ):
        try:
            scheduler = await start_scheduler(
                dashboard_address=address, host=LOOPBACK, protocol="tcp"
            )
        except OSError as error:
            raise Refused(
                f"run.dashboard: cannot listen on {address}: {error.strerror}. Give an address of "
                "this machine, such as 127.0.0.1:8787."
            ) from error
        except RuntimeError as error:
            raise Refused(
                f"dask cannot start this machine's cluster: {error.__cause__ or error}. It uses "
                "plain TCP on loopback. Check dask's own settings, or give `run.scheduler`."
            ) from error
    if dashboard is False:  # dask cannot be told to start none
        scheduler.http_server.stop()
    return scheduler


async def _log_loop_errors() -> None:
    """Have this loop log what asyncio would print, such as a wait of dask's cut off by closing."""
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, fault: logger.debug("dask's event loop: %s", fault))


@contextmanager
def local_cluster(
    run: Run, needs: Needs, processes: WorkerProcesses, *, is_remote: bool = False
) -> Iterator[Client]:
    """Start a scheduler, connect the worker processes to it, and yield a client.

    If there are no worker processes, one worker runs in this process.
    """
    with ExitStack() as stack:
        stack.enter_context(quiet_dask())
        stack.callback(forget_servers)
        runner = LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        runner.run_sync(_log_loop_errors)
        scheduler = runner.run_sync(_start_scheduler, run.dashboard)
        stack.callback(runner.run_sync, scheduler.close)
        stack.callback(processes.close)
        taken = f":{scheduler.http_server.port}"
        if isinstance(run.dashboard, str) and not run.dashboard.endswith((":0", taken)):
            notice(f"run.dashboard: {run.dashboard} is in use, so another port is used.")
        client = stack.enter_context(
            Client(scheduler.address, loop=runner.loop, set_as_default=False)
        )

        threads, memory = worker_size(
            run, needs, processes.complete(needs.least_bytes), usable_memory(), is_remote=is_remote
        )
        settings = {"scheduler": scheduler.address, "threads": threads, "memory": memory}
        for process in processes.started:
            process.join(settings | options_to_send())
        if not processes.started:
            worker = runner.run_sync(start_worker, settings, BackendPool())
            stack.callback(runner.run_sync, worker.close, executor_wait=False)
        yield client
