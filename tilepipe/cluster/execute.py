"""Do prepared work on a cluster."""

from contextlib import closing
from urllib.parse import urljoin

from distributed import Client

from tilepipe.cluster.connect import connect
from tilepipe.cluster.dashboard.feed import Feed
from tilepipe.cluster.datum_grid_plugin import delivering
from tilepipe.cluster.executor import Crew
from tilepipe.cluster.path_checks import samples
from tilepipe.cluster.tasks import Greet
from tilepipe.cluster.workers.processes import WorkerProcesses
from tilepipe.config import Config
from tilepipe.errors import listening
from tilepipe.execution.job_loop import Graph
from tilepipe.execution.prepare import Work
from tilepipe.execution.progress import Progress
from tilepipe.execution.tasks import Job
from tilepipe.execution.usage import Usage


def execute(
    config: Config,
    name: str,
    work: Work,
    processes: WorkerProcesses,
    progress: Progress,
    usage: Usage,
    given: Client | None,
) -> None:
    plan, run = work.plan, config.run
    writers = tuple(ledger.writer for ledger in work.ledgers)
    job = Job(name, plan.recipe, writers, run.device, run.device_timeout, run.scratch)

    def warn(text: str) -> None:
        if text not in work.warnings:
            work.warnings.append(text)
            progress.warn(text)

    greet = Greet(job, run.chunk_size, samples(work.chunks) if run.scheduler else None)
    title = ", ".join(writer.location.name for writer in writers)
    supervise = None if run.scheduler else processes.supervise
    with (
        listening() as notices,
        connect(run, processes, given) as client,
        delivering(client, plan.grid_files if run.scheduler or given else (), name),
        Feed(client, name, title, plan, usage) as feed,
        closing(Crew(client, greet, warn, supervise, usage)) as crew,
    ):
        for text in notices:
            warn(text)
        progress.say(f"Dashboard: {client.dashboard_link}")
        progress.say(f"Live map: {urljoin(client.dashboard_link, 'tilepipe')}")
        graph = Graph(job, work, crew, progress, usage, feed)
        with usage.phase("compute"):
            graph.compute()
        for warning in work.tally.warnings(plan):
            warn(warning)
        # Copying within this machine's disk needs no workers, so they can be leaving meanwhile.
        by_workers = bool(run.scheduler) or not all(each.location.is_local for each in writers)
        if not by_workers:
            processes.dismiss()
        with usage.phase("publish"):
            for ledger in work.ledgers:
                graph.publish(ledger, by_workers=by_workers)
        for text in notices:
            warn(text)
