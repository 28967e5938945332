"""Run the long-lived scheduler and workers of `tilepipe scheduler` and `tilepipe worker`."""

import asyncio
import signal
import time
from argparse import Namespace
from contextlib import ExitStack, suppress

import dask
from dask.utils import parse_bytes
from distributed import Security
from distributed.comm.core import CommClosedError, connect

from tilepipe.cluster.dashboard.plugin import start_scheduler
from tilepipe.cluster.network import Tls
from tilepipe.cluster.workers.processes import processes_for
from tilepipe.cluster.workers.settings import DASK_SETTINGS
from tilepipe.cluster.workers.supervisor import WorkerProcess
from tilepipe.core.choices import DEVICE_TIMEOUT
from tilepipe.core.process_setup import usable_cores, usable_memory
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution.progress import show

_RETIRING_SECONDS = 4  # then they are killed, which loses only their chunks in progress
_PROBE_SECONDS = 2


def serve_scheduler(host: str, port: int, dashboard: str, tls: Tls) -> None:
    """Run a scheduler until SIGTERM or Ctrl-C."""

    async def serve() -> None:
        try:
            listening = {"host": host, "port": port, "dashboard_address": dashboard}
            security = tls.security("scheduler")
            scheduler = await start_scheduler(protocol=tls.protocol, security=security, **listening)
        except (OSError, RuntimeError) as error:
            raise Refused(
                f"Cannot listen on {host}:{port} and {dashboard}: {error.__cause__ or error}. "
                "Choose another --host, --port or --dashboard-address."
            ) from error
        show(f"Scheduler: {scheduler.address}")
        shown = f"{dashboard.rpartition(':')[0]}:{scheduler.service_ports['dashboard']}"
        show(f"Dashboard: http://{shown}/status")
        show(f"Live map: http://{shown}/tilepipe")

        def stop() -> None:
            scheduler.loop.add_callback(scheduler.close)
            show("Stopping.")

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await scheduler.finished()

    with dask.config.set(DASK_SETTINGS):
        asyncio.run(serve())


def serve_workers(scheduler: str, host: str | None, tls: Tls, options: Namespace) -> None:
    """Run supervised worker processes until SIGTERM or Ctrl-C, or until the scheduler closes."""
    security = tls.security("worker") or Security()
    try:
        memory = options.memory_limit and parse_bytes(options.memory_limit)
    except ValueError as error:
        raise Refused(f"--memory-limit: {error}. Give a size such as 8GB.") from error

    with ExitStack() as stack, suppress(KeyboardInterrupt):

        def start() -> WorkerProcess:
            process = WorkerProcess(options.device, None, DEVICE_TIMEOUT, show)
            stack.callback(process.stop)
            return process

        processes = [start()]
        asyncio.run(_probe_scheduler(scheduler, security))
        devices = processes[0].count_devices()
        if not devices and options.device in ("gpu", "opencl"):
            raise Refused(
                f"--device {options.device}: this machine has none. Install its OpenCL driver, "
                "check CUDA_VISIBLE_DEVICES, or leave --device out to use the CPU."
            )
        count = options.nworkers or _default_processes(options, devices)
        processes += [start() for _ in range(count - 1)]
        threads = options.nthreads or max(usable_cores() // count, 1)
        show(f"Devices: {devices}. Processes: {count}. Threads in each: {threads}.")
        for number, process in enumerate(processes):
            settings = {
                "scheduler": scheduler,
                "threads": threads,
                "memory": memory or usable_memory() // count,
                "host": host,
                "port": options.port and options.port + number,
                "dashboard": options.dashboard_address,
                "tls": tls,
            }
            process.join(settings)
        _wait_for_exit(processes)


def _default_processes(options: Namespace, devices: int) -> int:
    """Return the default number of worker processes, which is the same for each device.

    If the user gives a thread count or a memory limit, there is one process for each device.
    """
    least = devices or 1
    if options.nthreads or options.memory_limit:
        return least
    count = processes_for(usable_cores(), usable_memory(), has_device=devices > 0)
    return -(-count // least) * least


async def _probe_scheduler(scheduler: str, security: Security) -> None:
    """Raise if the scheduler rejects this worker's connection.

    A dask worker would treat the rejection as a scheduler that is not up yet, and retry for ever.
    """
    try:
        comm = await connect(scheduler, _PROBE_SECONDS, **security.get_connection_args("worker"))
        await comm.close()
    except CommClosedError as error:
        raise Refused(
            f"{scheduler} rejected this worker. Check the port, and give the worker the same "
            "--tls-ca-file, --tls-cert and --tls-key as the scheduler."
        ) from error
    except OSError:
        show(f"No answer from {scheduler} yet. Waiting for it.")


def _wait_for_exit(processes: list[WorkerProcess]) -> None:
    """Wait for the worker processes to exit, and raise if one failed.

    On an interrupt, retire them gracefully instead.
    """

    def wait(until: float) -> None:
        while time.monotonic() < until and any(each.exit_code is None for each in processes):
            time.sleep(0.1)

    try:
        wait(float("inf"))
    except KeyboardInterrupt:
        for process in processes:
            process.retire()
        show("Stopping.")
        wait(time.monotonic() + _RETIRING_SECONDS)
        return
    if code := next((each.exit_code for each in processes if each.exit_code), None):
        raise TilepipeError(f"A worker failed (exit code {code}). Its log, above, says why.")
