"""The scheduler's side: the jobs that it has heard of, as they stand."""

from dataclasses import dataclass

from tilepipe.cluster.dashboard.events import LIVE, Event, Figures, Layout
from tilepipe.execution.progress import ChunkState

_ENDED_JOBS_KEPT = 5


@dataclass
class JobView:
    layout: Layout
    states: bytearray
    figures: Figures

    @property
    def is_live(self) -> bool:
        return self.figures["phase"] in LIVE

    @property
    def counts(self) -> dict[str, int]:
        return {state.name.lower(): self.states.count(state) for state in ChunkState}


class JobBoard:
    def __init__(self) -> None:
        self.jobs: dict[str, JobView] = {}  # by run, the oldest first

    def apply(self, event: Event) -> None:
        if layout := event.get("layout"):
            states = bytearray(len(layout["rows"]))
            self.jobs[event["run"]] = JobView(layout, states, event["figures"])
        if job := self.jobs.get(event["run"]):
            job.figures = event["figures"]
            for number, state in zip(event["changed"], event["states"], strict=True):
                job.states[number] = state
            if not job.is_live:
                self._retire(job)

    def abandon(self, client: str) -> None:
        """A client that is killed says no goodbye."""
        for job in list(self.jobs.values()):
            if job.is_live and job.layout["client"] == client:
                job.figures = {**job.figures, "phase": "stopped", "seconds_left": None}
                self._retire(job)

    def _retire(self, job: JobView) -> None:
        job.states = job.states.replace(bytes([ChunkState.RUNNING]), bytes([ChunkState.WAITING]))
        ended = [run for run, each in self.jobs.items() if not each.is_live]
        for run in ended[:-_ENDED_JOBS_KEPT]:
            del self.jobs[run]
