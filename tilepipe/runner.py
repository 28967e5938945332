"""Run a job from its config to its report.

The slow starts overlap: worker processes wake first, and sources unpack while dask is imported.
That is why the imports here come so late.
"""

import secrets
import time
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.config import Config
from tilepipe.errors import DamagedStaging, before_start
from tilepipe.execution.prefetch import Prefetcher
from tilepipe.execution.progress import Progress
from tilepipe.execution.usage import Usage

if TYPE_CHECKING:
    from distributed import Client

    from tilepipe.execution.prepare import PreparedJob
    from tilepipe.execution.report import Report

_REDOING = "Some staged work was damaged. Redoing it."


def run_job(
    config: Config, *, overwrite: bool, progress: Progress, client: "Client | None" = None
) -> "Report":
    """A `client` stands in for `run.scheduler`, and is left open."""
    began = time.monotonic()
    if client and client.scheduler:
        run = config.run.model_copy(update={"scheduler": client.scheduler.address})
        config = config.model_copy(update={"run": run})
    usage = Usage()  # one for both tries, so that a quarantine holds
    try:
        job = _attempt(config, overwrite, progress, usage, client)
    except DamagedStaging:
        progress.warn(_REDOING)
        job = _attempt(config, overwrite, progress, usage, client)
        job.warnings.insert(0, _REDOING)
    from tilepipe.execution.report import make_report

    for line in usage.summary():
        progress.say(line)
    seconds = time.monotonic() - began
    report = make_report(
        job.plan, job.chunk_stats, job.outputs, usage.stages, job.warnings, seconds
    )
    return report | usage.report()


def _attempt(
    config: Config, overwrite: bool, progress: Progress, usage: Usage, client: "Client | None"
) -> "PreparedJob":
    with ExitStack() as stack:
        processes = WorkerProcesses(config)
        stack.callback(processes.stop)
        stack.callback(progress.end)
        prefetcher = None
        if not config.run.scheduler:
            prefetcher = stack.enter_context(closing(Prefetcher(config.run)))
        from tilepipe.execution.dispatch import first_to_unpack
        from tilepipe.execution.prepare import prepare
        from tilepipe.execution.report import introduction
        from tilepipe.io.scratch import Scratch

        name = secrets.token_hex(4)
        with before_start():
            parent = None if config.run.scheduler else config.run.scratch
            scratch = stack.enter_context(closing(Scratch(parent, name)))
            job = stack.enter_context(prepare(config, scratch, overwrite))
        progress.say(introduction(job.plan))
        for warning in job.warnings:
            progress.warn(warning)

        if job.ledgers:
            if prefetcher:
                stack.callback(prefetcher.close)  # before the scratch is removed
                prefetcher.unpack(first_to_unpack(job.chunks, prefetcher.threads), scratch)
            from tilepipe.cluster.execute import execute

            execute(config, name, job, processes, progress, usage, client)
    return job
