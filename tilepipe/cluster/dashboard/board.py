"""The events that a client sends about its job, and the board on the scheduler that they update.

Every part of an event survives msgpack and JSON.
"""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from tilepipe.execution.progress import ChunkState, Phase

TOPIC = "tilepipe-progress"

LIVE: tuple[Phase, ...] = "computing", "publishing"


class Layout(TypedDict):
    title: str
    client: str
    columns: list[int]  # these two place each chunk, from 0
    rows: list[int]


class Device(TypedDict):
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
    phase: Phase
    seconds: float
    pixels_per_second: float
    seconds_left: float | None
    failures: int  # attempts at a chunk
    devices: list[Device]


class Event(TypedDict):
    run: str
    layout: NotRequired[Layout]  # in the first alone
    changed: list[int]  # chunks, by their place in the layout
    states: bytes  # of those
    figures: Figures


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
