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
from tilepipe.errors import Damaged, before_start
from tilepipe.execution.prefetch import HeadStart
from tilepipe.execution.progress import Progress
from tilepipe.execution.usage import Usage

if TYPE_CHECKING:
    from distributed import Client

    from tilepipe.execution.prepare import Work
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
        work = _try(config, overwrite, progress, usage, client)
    except Damaged:
        progress.warn(_REDOING)
        work = _try(config, overwrite, progress, usage, client)
        work.warnings.insert(0, _REDOING)
    from tilepipe.execution.report import make_report

    for line in usage.summary():
        progress.say(line)
    seconds = time.monotonic() - began
    report = make_report(work.plan, work.tally, work.outputs, usage.stages, work.warnings, seconds)
    return report | usage.report()


def _try(
    config: Config, overwrite: bool, progress: Progress, usage: Usage, client: "Client | None"
) -> "Work":
    with ExitStack() as stack:
        processes = WorkerProcesses(config)
        stack.callback(processes.stop)
        stack.callback(progress.end)
        head_start = None
        if not config.run.scheduler:
            head_start = stack.enter_context(closing(HeadStart(config.run)))
        from tilepipe.execution.dispatch import first_to_unpack
        from tilepipe.execution.prepare import prepare
        from tilepipe.execution.report import introduction
        from tilepipe.io.scratch import Scratch

        name = secrets.token_hex(4)
        with before_start():
            parent = None if config.run.scheduler else config.run.scratch
            scratch = stack.enter_context(closing(Scratch(parent, name)))
            work = stack.enter_context(prepare(config, scratch, overwrite))
        progress.say(introduction(work.plan))
        for warning in work.warnings:
            progress.warn(warning)

        if work.ledgers:
            if head_start:
                stack.callback(head_start.close)  # before the scratch is removed
                head_start.unpack(first_to_unpack(work.chunks, head_start.threads), scratch)
            from tilepipe.cluster.execute import execute

            execute(config, name, work, processes, progress, usage, client)
    return work
