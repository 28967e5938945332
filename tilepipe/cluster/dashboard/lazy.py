"""dask's dashboard on a local scheduler, loaded by its first visitor.

Importing it takes a second, which is much of a small job.
"""

from typing import Any

from distributed import Scheduler
from distributed.diagnostics.task_stream import TaskStreamPlugin
from tornado import httputil, web

from tilepipe.cluster.dashboard.plugin import DashboardPlugin


def add_dashboard(scheduler: Scheduler) -> None:
    # From the start, so that a late visitor still sees the whole run.
    scheduler.add_plugin(TaskStreamPlugin(scheduler))
    scheduler.add_plugin(DashboardPlugin())
    scheduler.http_application.add_application(_LazyDashboard(scheduler))


class _LazyDashboard(web.Application):
    """Asked only for pages that nothing else serves. It adds the dashboard after itself."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler: Scheduler | None = scheduler

    def find_handler(self, request: httputil.HTTPServerRequest, **kwargs: Any) -> Any:
        if scheduler := self._scheduler:
            from distributed.dashboard.scheduler import connect

            self._scheduler = None
            connect(scheduler.http_application, scheduler.http_server, scheduler)
        return None
