"""What a client tells the scheduler about its job. All of it survives msgpack and JSON."""

from typing import Literal, NotRequired, TypedDict

from tilepipe.execution.progress import Phase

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
