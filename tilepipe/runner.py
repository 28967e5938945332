"""Run a job from its config to its report.

The slow parts of starting overlap: worker processes are launched and kernels are loaded while the
job is planned, and sources are unpacked while dask is imported. That is why the imports here are
inside the functions.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tilepipe.cluster.workers.head_start import looks_long
from tilepipe.cluster.workers.processes import WorkerProcesses, has_processes
from tilepipe.config import Config
from tilepipe.config.load import NO_OUTPUTS
from tilepipe.core.job_caches import clear_job_caches
from tilepipe.errors import DamagedStaging, Refused, before_start, collect_notices
from tilepipe.execution.progress import Progress
from tilepipe.execution.run_log import RunLog

if TYPE_CHECKING:
    from distributed import Client

    from tilepipe.execution.executor import Executor
    from tilepipe.execution.report import Report
    from tilepipe.execution.scope import Scope
    from tilepipe.sources.findings import FoundRasters

MakeReport = Callable[[RunLog, float], "Report"]  # from the log and the seconds that the run took


def run_job(
    config: Config,
    *,
    overwrite: bool,
    progress: Progress,
    update: bool = False,
    client: "Client | None" = None,
    found: "list[FoundRasters] | None" = None,
    config_file: Path | None = None,
    report_file: Path | None = None,
) -> "Report":
    """Run, resume or update a job, and return its report.

    A `client` takes the place of `run.scheduler`, and is left open. `found` holds the rasters of
    the config's sources, if the caller has found them already. `config_file` is
    kept from being overwritten, and `report_file` is checked so that the caller can write it.
    With `mosaic: false`, files that failed are only listed in the report.
    """
    began = time.monotonic()
    if overwrite and update:
        raise Refused("--update keeps what it can, and --overwrite keeps nothing. Choose one.")
    if not config.outputs:
        raise Refused(f"config: outputs: {NO_OUTPUTS}.")
    if client and client.scheduler:
        run = config.run.model_copy(update={"scheduler": client.scheduler.address})
        config = config.model_copy(update={"run": run})
    log = RunLog(progress.warn)  # shared, so quarantines last across attempts

    def attempt() -> MakeReport:
        with collect_notices(log.warn), ExitStack() as stack:
            runner = _Runner(config, stack, client, log, progress, overwrite=overwrite)
            files = config_file, report_file
            if config.mosaic:
                return runner.run_mosaic(found, *files, overwrite=overwrite, update=update)
            return runner.run_batch(*files, overwrite=overwrite, update=update)

    try:
        make_report = attempt()
    except DamagedStaging:
        log.warnings.clear()
        log.warn("Some staged work was damaged. Redoing it.")
        make_report = attempt()
    for line in log.summary():
        progress.say(line)
    return make_report(log, time.monotonic() - began)


class _Runner:
    """A runner makes one attempt at a job. What it starts lasts until `stack` is closed."""

    def __init__(
        self,
        config: Config,
        stack: ExitStack,
        client: "Client | None",
        log: RunLog,
        progress: Progress,
        *,
        overwrite: bool,
    ) -> None:
        self._config, self._stack, self._client = config, stack, client
        self._log, self._progress, run = log, progress, config.run
        stack.callback(clear_job_caches)
        is_likely = has_processes(run) and looks_long(config, overwrite=overwrite)
        self._processes = self._start_workers(stack) if run.needs_cluster or is_likely else None
        stack.callback(progress.end)
        from tilepipe.kernels.cpu import native

        if not run.scheduler:
            native.preload("common")
            if config.halo:
                native.preload("terrain")
        from tilepipe.io.scratch import Scratch

        with before_start():
            scratch = Scratch.temporary(run.client_scratch, run.client_budget)
        self._scratch = stack.enter_context(scratch)

    def run_mosaic(
        self,
        found: "list[FoundRasters] | None",
        config_file: Path | None,
        report_file: Path | None,
        *,
        overwrite: bool,
        update: bool,
    ) -> MakeReport:
        """Run one job over all the sources, and return a function that makes its report."""
        from tilepipe.execution.job_loop import JobLoop
        from tilepipe.execution.prefetch import prefetch
        from tilepipe.execution.prepare import prepare
        from tilepipe.execution.report import introduction, make_report
        from tilepipe.execution.scope import Scope
        from tilepipe.explain.size_warnings import size_warnings

        config, run, scratch = self._config, self._config.run, self._scratch
        with before_start():
            job = self._stack.enter_context(
                prepare(config, scratch, overwrite, found, config_file, report_file, update=update)
            )
        self._progress.say(introduction(job.plan))
        for warning in job.warnings + size_warnings([(config, job)]):
            self._log.warn(warning)
        if job.ledgers:
            scope = Scope.of(job)
            by_rows = scope.workload.suits_rows and not run.scheduler
            with ExitStack() as stack:
                processes = self._workers_for(scope, stack)
                if run.scheduler:
                    job.confirm_publishable()  # now, as a cluster's workers may be long in coming
                else:
                    stack.callback(prefetch(run, job.chunks, scratch, by_rows=by_rows).abandon)
                executor = stack.enter_context(self._executor(scope, processes))
                job.confirm_publishable()
                JobLoop(job, executor, self._progress, self._log, by_rows=by_rows).run()
        return partial(make_report, job)

    def run_batch(
        self, config_file: Path | None, report_file: Path | None, *, overwrite: bool, update: bool
    ) -> MakeReport:
        """Run a job for each source raster, and return a function that makes their report."""
        from tilepipe.execution.batch.files import find_batch
        from tilepipe.execution.batch.loop import BatchLoop
        from tilepipe.execution.batch.planning import check_batch, plan_batch
        from tilepipe.execution.batch.report import introduction, make_report
        from tilepipe.explain.size_warnings import size_warnings

        mode = {"overwrite": overwrite, "update": update}
        with before_start():
            batch = find_batch(self._config, self._scratch)
            planned = plan_batch(batch, self._scratch, **mode)
            check_batch(batch, planned, config_file, report_file, **mode)
        self._progress.say(introduction(planned))
        for warning in size_warnings([(file.config, job) for file, job in planned]):
            self._log.warn(warning)
        loop = BatchLoop(batch, planned, self._scratch, self._log, self._progress, **mode)
        with closing(loop), ExitStack() as stack:
            scope = loop.scope()
            processes = self._workers_for(scope, stack) if scope.chunks else None
            finished = loop.run(stack.enter_context(self._executor(scope, processes)))
        return partial(make_report, batch, finished)

    def _start_workers(self, stack: ExitStack) -> WorkerProcesses:
        return stack.enter_context(closing(WorkerProcesses(self._config)))

    def _workers_for(self, scope: "Scope", stack: ExitStack) -> WorkerProcesses | None:
        """Return the cluster's processes, started if need be, or None if it needs no cluster."""
        if scope.workload.is_for_cluster(
            self._config, has_processes=has_processes(self._config.run)
        ):
            return self._processes or self._start_workers(stack)
        if self._processes:
            self._processes.kill()
        return None

    def _executor(
        self, scope: "Scope", processes: WorkerProcesses | None
    ) -> "AbstractContextManager[Executor]":
        """Open an executor on dask if there are `processes`, and else on this process's threads."""
        from tilepipe.execution.tasks import TaskContext

        run, plan, log = self._config.run, scope.plans[0], self._log
        shared = self._scratch.run, plan.warp_spec, scope.writers
        settings = *shared, run.device, run.device_timeout, run.scratch
        if processes:
            from tilepipe.cluster.connect import dask_executor

            context = TaskContext(*settings, scope.workload.cache_bytes(run))
            say = self._progress.say
            return dask_executor(run, context, scope, processes, self._client, log, say)
        from tilepipe.execution.in_process import InProcessExecutor
        from tilepipe.warp.chunk import preload_kernel

        preload_kernel(plan.layers[0], plan.sampling.method)
        threads, cache = scope.workload.threads_and_cache(run, 1)
        context = replace(TaskContext(*settings, cache, self._scratch.budget), device="cpu")
        return closing(InProcessExecutor(context, threads, log))
