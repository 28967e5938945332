"""Collect a job's progress on the client, and send it to the scheduler twice a second."""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from distributed import Client

from tilepipe.cluster.dashboard.board import LIVE, TOPIC, Device, Event, Figures, Layout
from tilepipe.cluster.dashboard.plugin import DashboardPlugin
from tilepipe.core.grid import Window
from tilepipe.devices.faults import DeviceId
from tilepipe.execution.progress import ChunkState, Monitor, Phase
from tilepipe.execution.run_log import RunLog
from tilepipe.model.plan import Plan

_SECONDS_BETWEEN_EVENTS = 0.5
_RECENT_EVENTS = 60  # rates are averaged over this many events


class _Totals(NamedTuple):
    time: float
    pixels: int
    busy: dict[DeviceId, float]


class DashboardFeed(Monitor):
    """This monitor sends a job's progress to the dashboard.

    Every chunk counts as done until it is marked otherwise.
    """

    def __init__(self, client: Client, run: str, title: str, plan: Plan, log: RunLog) -> None:
        self._client, self._run, self._title, self._log = client, run, title, log
        self._window = plan.spec.grid.window
        self._numbers = {chunk.square: number for number, chunk in enumerate(plan.chunks)}
        self._states = bytearray([ChunkState.DONE]) * len(self._numbers)
        self._changed = set(self._numbers.values())
        self._pixels_left = self._pixels_made = self._failures = 0
        self._threads: dict[DeviceId, int] = {}  # the most threads that each device has had
        self._present: set[DeviceId] = set()
        self._start = _Totals(time.monotonic(), 0, {})
        self._recent = deque([self._start], _RECENT_EVENTS)
        self._phase: Phase | None = None  # as last sent

    def __enter__(self) -> Self:
        self._client.register_plugin(DashboardPlugin())
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._client.status == "running":
            with suppress(OSError):  # losing the scheduler now must not hide how the job ended
                stopped = isinstance(error, KeyboardInterrupt)
                self._send("stopped" if stopped else "failed" if error else "finished")

    def mark(self, square: Window, state: ChunkState) -> None:
        number, pixels = self._numbers[square], (square & self._window).pixels
        if state is ChunkState.DONE:
            self._pixels_left -= pixels
            self._pixels_made += pixels
        elif self._states[number] == ChunkState.DONE:
            self._pixels_left += pixels
        self._failures += state is ChunkState.FAILED
        self._states[number] = state
        self._changed.add(number)

    def update(self, phase: Phase, threads: Mapping[DeviceId, int]) -> None:
        self._present = set(threads)
        for device, count in threads.items():
            self._threads[device] = max(count, self._threads.get(device, 0))
        self._send(phase)

    def _send(self, phase: Phase) -> None:
        """Send an event if the phase has changed or one is due. Otherwise return at once."""
        now = time.monotonic()
        if phase == self._phase and now - self._recent[-1].time < _SECONDS_BETWEEN_EVENTS:
            return
        changed, self._changed = sorted(self._changed), set()
        states = bytes(self._states[number] for number in changed)
        event = Event(
            run=self._run, changed=changed, states=states, figures=self._figures(phase, now)
        )
        if not self._phase:
            event["layout"] = self._layout()
        self._phase = phase
        self._client.log_event(TOPIC, event)

    def _layout(self) -> Layout:
        columns = [square.left // square.width for square in self._numbers]
        rows = [square.top // square.height for square in self._numbers]
        left, top = min(columns), min(rows)
        return Layout(
            title=self._title,
            client=self._client.id,
            columns=[column - left for column in columns],
            rows=[row - top for row in rows],
        )

    def _figures(self, phase: Phase, now: float) -> Figures:
        """Return the job's current statistics.

        Rates cover the recent events while the job runs, and the whole job once it has ended.
        """
        since = self._recent[0] if phase in LIVE else self._start
        busy = {device: work.busy for device, work in self._log.work.items()}
        self._recent.append(_Totals(now, self._pixels_made, busy))
        span = max(now - since.time, 1e-3)
        rate = (self._pixels_made - since.pixels) / span
        recent = {it: seconds - since.busy.get(it, 0) for it, seconds in busy.items()}
        faulty = (fault.device_id for fault in self._log.faults.values())
        devices = {*self._threads, *busy, *faulty}
        return Figures(
            phase=phase,
            seconds=now - self._start.time,
            pixels_per_second=rate,
            seconds_left=self._pixels_left / rate if rate and phase == "computing" else None,
            failures=self._failures,
            devices=[self._device(it, recent.get(it, 0) / span) for it in sorted(devices)],
        )

    def _device(self, device: DeviceId, load: float) -> Device:
        work, fault = self._log.work.get(device), self._log.faults.get(device.key)
        capacity = 1 if work and work.uses_lock else self._threads.get(device, 1)
        return Device(
            name=device.name,
            machine=device.machine,
            identity=device.identity,
            state="quarantined" if fault else "healthy" if device in self._present else "gone",
            reason=fault.reason if fault else "",
            chunks=work.chunks if work else 0,
            busy_share=min(load / capacity, 1),  # capped, as a chunk's time is all added at its end
            busy_seconds=work.busy if work else 0,
            lock_wait_seconds=work.lock_wait if work else 0,
        )
