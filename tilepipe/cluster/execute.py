"""Do prepared work on a cluster."""

from contextlib import closing
from urllib.parse import urljoin

from distributed import Client

from tilepipe.cluster.connect import connect
from tilepipe.cluster.dashboard.feed import DashboardFeed
from tilepipe.cluster.datum_grid_plugin import sending_grids
from tilepipe.cluster.executor import DaskExecutor
from tilepipe.cluster.path_checks import sample_sources
from tilepipe.cluster.tasks import InitWorker
from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.config import Config
from tilepipe.errors import collect_notices
from tilepipe.execution.job_loop import JobLoop
from tilepipe.execution.prepare import PreparedJob
from tilepipe.execution.progress import Progress
from tilepipe.execution.tasks import TaskContext
from tilepipe.execution.usage import Usage


def execute(
    config: Config,
    name: str,
    job: PreparedJob,
    processes: WorkerProcesses,
    progress: Progress,
    usage: Usage,
    given: Client | None,
) -> None:
    plan, run = job.plan, config.run
    writers = tuple(ledger.writer for ledger in job.ledgers)
    context = TaskContext(
        name, plan.warp_spec, writers, run.device, run.device_timeout, run.scratch
    )

    def warn(text: str) -> None:
        if text not in job.warnings:
            job.warnings.append(text)
            progress.warn(text)

    greet = InitWorker(
        context, run.chunk_size, sample_sources(job.chunks) if run.scheduler else None
    )
    title = ", ".join(writer.location.name for writer in writers)
    supervise = None if run.scheduler else processes.supervise
    with (
        collect_notices() as notices,
        connect(run, processes, given) as client,
        sending_grids(client, plan.grid_files if run.scheduler or given else (), name),
        DashboardFeed(client, name, title, plan, usage) as feed,
        closing(DaskExecutor(client, greet, warn, supervise, usage)) as executor,
    ):
        for text in notices:
            warn(text)
        progress.say(f"Dashboard: {client.dashboard_link}")
        progress.say(f"Live map: {urljoin(client.dashboard_link, 'tilepipe')}")
        job_loop = JobLoop(context, job, executor, progress, usage, feed)
        with usage.phase("compute"):
            job_loop.compute()
        for warning in job.chunk_stats.warnings(plan):
            warn(warning)
        # Copying within this machine's disk needs no workers, so they can be leaving meanwhile.
        by_workers = bool(run.scheduler) or not all(each.location.is_local for each in writers)
        if not by_workers:
            processes.dismiss()
        with usage.phase("publish"):
            for ledger in job.ledgers:
                job_loop.publish(ledger, by_workers=by_workers)
        for text in notices:
            warn(text)
