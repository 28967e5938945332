"""Define the events that a client sends about its job, and the scheduler's state built from them.

Every part of an event can be serialised as msgpack and as JSON.
"""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from tilepipe.execution.progress import ChunkState, Phase

TOPIC = "tilepipe-progress"

LIVE: tuple[Phase, ...] = "computing", "publishing"


class Layout(TypedDict):
    """A layout holds a job's fixed facts: its title, its client and its chunks' positions."""

    title: str
    client: str
    columns: list[int]  # this and `rows` give each chunk's position, counted from 0
    rows: list[int]


class Device(TypedDict):
    """This is one device's state and totals, as the dashboard shows them."""

    name: str
    machine: str
    identity: str
    state: Literal["healthy", "quarantined", "gone"]
    reason: str
    chunks: int
    busy_share: float
    busy_seconds: float
    lock_wait_seconds: float


class Figures(TypedDict):
    """These are a job's current phase, timings and rates."""

    phase: Phase
    seconds: float
    pixels_per_second: float
    seconds_left: float | None
    failures: int  # failed attempts at chunks
    devices: list[Device]


class Event(TypedDict):
    """An event is one progress update from a client."""

    run: str
    layout: NotRequired[Layout]  # only in a run's first event
    changed: list[int]  # the chunks whose state changed, as indices into the layout
    states: bytes  # the new `ChunkState` of each of those chunks
    figures: Figures


_ENDED_JOBS_KEPT = 5


@dataclass
class JobView:
    """A job view is the latest known state of one job."""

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
    """The board holds the state of the running jobs, and of the last few that ended."""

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
        """Mark a lost client's jobs as stopped, since a killed client sends no final event."""
        for job in list(self.jobs.values()):
            if job.is_live and job.layout["client"] == client:
                job.figures = {**job.figures, "phase": "stopped", "seconds_left": None}
                self._retire(job)

    def _retire(self, job: JobView) -> None:
        """Reset an ended job's running chunks to waiting, and forget the oldest ended jobs."""
        job.states = job.states.replace(bytes([ChunkState.RUNNING]), bytes([ChunkState.WAITING]))
        ended = [run for run, each in self.jobs.items() if not each.is_live]
        for run in ended[:-_ENDED_JOBS_KEPT]:
            del self.jobs[run]
