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
from tilepipe.io.scratch import Scratch


class DeviceLockPlugin(WorkerPlugin):
    """Gives its worker a device of its own where there are enough, and the CPU where there is none.

    Nothing is opened until a job asks, because only the job says which devices it allows.
    """

    name = "tilepipe"
    idempotent = True

    def __init__(self, backend_pool: BackendPool | None = None) -> None:
        """Whoever brings a bench also watches it for hangs."""
        self.backend_pool, self._watched = backend_pool or BackendPool(), backend_pool is not None
        self._runs: dict[object, str] = {}  # by the key of a task that its client holds
        self._scratches: dict[str, Scratch] = {}
        self._lock = threading.Lock()

    @staticmethod
    def here() -> DeviceLockPlugin:
        plugin: DeviceLockPlugin = get_worker().plugins[DeviceLockPlugin.name]  # type: ignore[assignment]
        return plugin

    def scratch(self, parent: str | None, run: str) -> Scratch:
        with self._lock:
            if run not in self._scratches:
                self._scratches[run] = Scratch(parent, run)
            return self._scratches[run]

    def keep_while_wanted(self, run: str) -> None:
        """End `run` once dask drops this task's result, as it does even if the client is killed."""
        self._runs[get_worker().get_current_task()] = run

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if finish == "forgotten" and (run := self._runs.pop(key, None)):
            threading.Thread(target=self.end_run, args=(run,)).start()

    def setup(self, worker: Worker) -> None:
        async def end_if_hung() -> None:
            if (call := self.backend_pool.watchdog.most_urgent) and call.overdue:
                with suppress(OSError):
                    await asyncio.wait_for(record_fault_from_worker(worker, call.hang()), 10)
                os._exit(1)  # which frees the device's lock, and has dask's nanny start another

        if not self._watched:
            watchdog = worker.periodic_callbacks[self.name] = PeriodicCallback(end_if_hung, 1000)
            watchdog.start()

    def end_run(self, run: str) -> None:
        with self._lock:
            if scratch := self._scratches.pop(run, None):
                scratch.close()

    def teardown(self, worker: Worker) -> None:
        for run in list(self._scratches):
            self.end_run(run)
        self.backend_pool.close()


class Installer(WorkerPlugin):
    """What a client registers. dask would replace the plugin that a supervised worker brings."""

    name = "tilepipe-installer"
    idempotent = True

    async def setup(self, worker: Worker) -> None:
        if DeviceLockPlugin.name not in worker.plugins:
            await worker.plugin_add(DeviceLockPlugin(), catch_errors=False)
