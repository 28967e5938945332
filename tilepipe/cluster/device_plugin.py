"""The worker plugin: it owns a worker's device and its scratch folders."""

from __future__ import annotations

import asyncio
import os
import threading
from contextlib import suppress
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker
from tornado.ioloop import PeriodicCallback

from tilepipe.cluster.quarantine import record_fault_from_worker
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.execution.tasks import WorkerResources


class DeviceLockPlugin(WorkerPlugin):
    """Gives its worker a device of its own where there are enough, and the CPU where there is none.

    Nothing is opened until a job asks, because only the job says which devices it allows.
    """

    name = "tilepipe"
    idempotent = True

    def __init__(self, backend_pool: BackendPool | None = None) -> None:
        """Whoever brings a bench also watches it for hangs."""
        self.resources, self._watched = WorkerResources(backend_pool), backend_pool is not None
        self._runs: dict[object, str] = {}  # by the key of a task that its client holds

    @staticmethod
    def here() -> DeviceLockPlugin:
        plugin: DeviceLockPlugin = get_worker().plugins[DeviceLockPlugin.name]  # type: ignore[assignment]
        return plugin

    def keep_while_wanted(self, run: str) -> None:
        """End `run` once dask drops this task's result, as it does even if the client is killed."""
        self._runs[get_worker().get_current_task()] = run

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if finish == "forgotten" and (run := self._runs.pop(key, None)):
            threading.Thread(target=self.resources.end_run, args=(run,)).start()

    def setup(self, worker: Worker) -> None:
        async def end_if_hung() -> None:
            if (call := self.resources.backends.watchdog.most_urgent) and call.overdue:
                with suppress(OSError):
                    await asyncio.wait_for(record_fault_from_worker(worker, call.hang()), 10)
                os._exit(1)  # which frees the device's lock, and has dask's nanny start another

        if not self._watched:
            watchdog = worker.periodic_callbacks[self.name] = PeriodicCallback(end_if_hung, 1000)
            watchdog.start()

    def teardown(self, worker: Worker) -> None:
        self.resources.close()


class Installer(WorkerPlugin):
    """What a client registers. dask would replace the plugin that a supervised worker brings."""

    name = "tilepipe-installer"
    idempotent = True

    async def setup(self, worker: Worker) -> None:
        if DeviceLockPlugin.name not in worker.plugins:
            await worker.plugin_add(DeviceLockPlugin(), catch_errors=False)
