"""Run a supervised worker process: `python -m tilepipe.cluster.workers.main OPTIONS_JSON`.

The process sends its parent lines of JSON that say how many devices it found, and when it enters
and leaves a driver call. It reads its dask settings from standard input as one line of JSON, and
works until that input closes.
"""

import asyncio
import importlib
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

from tilepipe.core.methods import Method
from tilepipe.core.process_setup import exit_with_parent, pipe_to_parent, tune_interpreter
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.devices.faults import Fault
from tilepipe.devices.watchdog import HangWatchdog
from tilepipe.errors import TilepipeError

_PRELOADED_MODULES = "tilepipe.cluster.tasks", "tilepipe.formats.cog.writer"


def main() -> None:
    tune_interpreter()
    # NVIDIA would set up eight channels for our one busy queue, which doubles its start and end.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    options, send = json.loads(sys.argv[1]), pipe_to_parent()

    backend_pool = BackendPool(HangWatchdog(lambda call: send(["using", call])))
    backend_pool.watchdog.seconds = options["timeout"]
    backend_pool.quarantine(Fault(*fields) for fields in options["faults"])

    def init_device() -> None:
        count = 0
        try:
            count = len(backend_pool.devices(options["device"]))
        finally:
            send(["devices", count])
        if options["method"]:
            with suppress(TilepipeError):  # the job's first task gets the same error and reports it
                backend_pool.backend(options["device"], Method[options["method"].upper()])

    threading.Thread(target=init_device, daemon=True).start()
    asyncio.run(_run_worker(backend_pool, for_one_job=bool(options["method"])))


async def _run_worker(backend_pool: BackendPool, *, for_one_job: bool) -> None:
    """Read the settings from standard input, run a dask worker until it closes, and then exit."""
    import dask

    from tilepipe.cluster.workers.settings import DASK_SETTINGS, quiet_dask, start_worker
    from tilepipe.io.worker_options import adopt_options

    for module in _PRELOADED_MODULES:  # while the parent plans
        importlib.import_module(module)
    if line := sys.stdin.readline():
        exit_with_parent()
        adopt_options(settings := json.loads(line))
        # A worker that serves many jobs keeps dask's log, for its operator.
        with quiet_dask() if for_one_job else dask.config.set(DASK_SETTINGS):
            try:
                worker = await start_worker(settings, backend_pool)
            except RuntimeError as error:
                cause = error.__cause__ or error
                print(
                    f"Error: the worker cannot start: {cause}. Check --host and --port.",
                    file=sys.stderr,
                )
                os._exit(2)
            # Its tasks go to others, and dask can wait 30 s even for threads that are idle.
            worker.close = partial(worker.close, executor_wait=False)  # type: ignore[method-assign]
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGTERM, worker.loop.add_callback, worker.close_gracefully
            )
            await worker.finished()
    os._exit(0)  # a thread in a driver may never return


if __name__ == "__main__":
    main()
