"""The workers of one run as the client sees them, and the bounded window of tasks on them.

Each task is pinned to its worker. When that worker or its device is lost, the task is started
again from here, so that it only ever reaches a worker that is fit for it.
"""

from __future__ import annotations

import itertools
import queue
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker

from tilepipe.cluster.quarantine import remember, remembered
from tilepipe.cluster.tasks import Assignment, Greet, Greeting
from tilepipe.cluster.versions import ASK_VERSION, version_mismatch
from tilepipe.devices.faults import DeviceFailed, Fault, NoDevice, Unit
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution.progress import State
from tilepipe.execution.usage import Usage

Result = TypeVar("Result")

_SPARE_TASKS = 2  # for each worker, so that no thread waits for the client
_ROLL_CALL_SECONDS = 0.5
_PATIENCE_SECONDS = 5  # before saying that there are no workers
_LATECOMER_SECONDS = 15  # for a worker with a device to join others that have none
_MOST_DEATHS = 5  # of workers that had one task

# A continent's COG has a header of 20 MB, which one task carries.
warnings.filterwarnings("ignore", "Sending large graph")


@dataclass
class Member:
    address: str
    threads: int
    greeting: Greeting | None = None  # until its device is ready
    busy: int = 0
    held: list[Future[Any]] = field(default_factory=list)  # it keeps its scratch while these last

    @property
    def machine(self) -> str:
        return self.greeting.machine if self.greeting else ""

    @property
    def has_room(self) -> bool:
        most = self.greeting and self.greeting.most_tasks
        return self.busy < (most or self.threads + _SPARE_TASKS)


@dataclass
class _Errand:
    name: str
    task: Callable[[], Any]
    then: Callable[[Any], None]
    priority: int
    about: str
    watch: Callable[[State], None]
    deaths: int = 0

    @property
    def is_greeting(self) -> bool:
        return isinstance(self.task, Greet) or self.task is ASK_VERSION


class Crew:
    """All callbacks run in the caller's thread, inside `wait`."""

    def __init__(
        self,
        client: Client,
        greet: Greet,
        warn: Callable[[str], None],
        supervise: Callable[[], int] | None,
        usage: Usage,
    ) -> None:
        """`supervise`, where the workers are our own, gives how many to expect, or raises."""
        self.members: dict[str, Member] = {}
        self.on_wrong_numbers: Callable[[Fault], None] | None = None
        self._client, self._warn, self._supervise = client, warn, supervise
        self._greet_task, self._job, self._usage = greet, greet.job, usage
        self._running: dict[Future[Any], tuple[Member, _Errand]] = {}
        self._orphans: deque[_Errand] = deque()
        self._finished: queue.SimpleQueue[tuple[Future[Any], Any]] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._called_at, self._under_way = 0.0, False
        self._hopeful_at = self._company_at = time.monotonic()

    def able(self) -> list[Member]:
        """Workers whose device is ready."""
        return [m for m in self.members.values() if m.greeting and m.greeting.device]

    def machines(self) -> Counter[str]:
        """Their threads, by machine."""
        threads: Counter[str] = Counter()
        for member in self.able():
            threads[member.machine] += member.threads
        return threads

    def devices(self) -> Counter[Unit]:
        """Their threads, by device."""
        threads: Counter[Unit] = Counter()
        for member in self.members.values():
            if member.greeting and member.greeting.device:
                threads[member.greeting.device] += member.threads
        return threads

    def with_room(self) -> Iterator[Member]:
        """Workers that can take a task now, the least busy first."""
        spare = [m for m in self.able() if m.has_room]
        return iter(sorted(spare, key=lambda member: member.busy / member.threads))

    def start(
        self,
        member: Member,
        name: str,
        task: Callable[[], Result],
        then: Callable[[Result], None],
        *,
        priority: int = 0,
        about: str = "",
        watch: Callable[[State], None] = lambda state: None,
    ) -> None:
        """Run `task` on `member`, or on another should that worker or its device fail.

        For the dashboard, `about` goes in the task's key, and `watch` hears of each attempt.
        """
        self._submit(member, _Errand(name, task, then, priority, about, watch))

    def wait(self) -> None:
        """Handle whatever has finished, waiting briefly if nothing has."""
        expecting = self._supervise and len(self.members) < self._supervise()
        interval = 0.02 if expecting else _ROLL_CALL_SECONDS
        if time.monotonic() - self._called_at > interval:
            self._call_roll()
        with suppress(queue.Empty):
            self._handle(*self._finished.get(timeout=interval))
        while not self._finished.empty():
            self._handle(*self._finished.get())
        while self._orphans and (member := next(self.with_room(), None)):
            self._submit(member, self._orphans.popleft())

    def run_all(self, name: str, tasks: Iterable[Callable[[], Result]]) -> list[Result]:
        results: dict[int, Result] = {}
        started = 0
        for started, task in enumerate(tasks, 1):
            while not (member := next(self.with_room(), None)):
                self.wait()
            self.start(member, name, task, partial(results.__setitem__, started))
        while len(results) < started:
            self.wait()
        return [result for _, result in sorted(results.items())]

    def drop_tasks(self) -> None:
        """Nothing more is heard of those that were started."""
        self._orphans.clear()
        for future, (_, errand) in list(self._running.items()):
            if not errand.is_greeting:
                self._take_back(future)

    def close(self) -> None:
        for future in list(self._running):
            self._take_back(future)
        for address in list(self.members):
            self._dismiss(address)

    def _submit(self, member: Member, errand: _Errand) -> None:
        task, faults = errand.task, tuple(self._usage.faults.values())
        number = next(self._numbers)
        future = self._client.submit(
            task if task is ASK_VERSION else Assignment(task, faults),
            key=(f"{errand.name}-{self._job.run}", *filter(None, [errand.about]), number),
            workers=[member.address],
            priority=errand.priority,
        )
        member.busy += 1
        errand.watch(State.RUNNING)
        self._running[future] = member, errand
        assert self._client.loop, "the client is connected"
        self._client.loop.add_callback(self._collect, future)

    async def _collect(self, future: Future[Any]) -> None:
        try:
            outcome = await future
        except BaseException as error:  # a cancellation too: `wait` must hear of it
            outcome = error
        self._finished.put((future, outcome))

    def _take_back(self, future: Future[Any]) -> _Errand:
        member, errand = self._running.pop(future)
        member.busy -= 1
        if errand.is_greeting:
            member.held.append(future)
        else:
            future.release()
        return errand

    def _handle(self, future: Future[Any], outcome: Any) -> None:
        if future not in self._running:
            return
        member, _ = self._running[future]
        errand = self._take_back(future)
        if isinstance(outcome, KilledWorker):
            self._bereaved(errand)
        elif errand.task is ASK_VERSION and not isinstance(outcome, CancelledError):
            errand.then(outcome)
        elif isinstance(outcome, DeviceFailed):
            errand.watch(State.FAILED)
            self._orphans.append(errand)
            self._quarantine([outcome.fault])
        elif isinstance(outcome, NoDevice):
            errand.watch(State.WAITING)
            self._orphans.append(errand)
            self._greet_again(member)
        elif isinstance(outcome, BaseException):
            errand.watch(State.FAILED)
            raise outcome
        else:
            for text in outcome.notices:
                self._warn(text)
            self._usage.stages.update(outcome.seconds)
            errand.then(outcome.result)
            self._quarantine(outcome.faults)

    def _bereaved(self, errand: _Errand) -> None:
        errand.watch(State.FAILED)
        errand.deaths += 1
        if errand.deaths == _MOST_DEATHS:
            raise TilepipeError(
                f"{_MOST_DEATHS} workers died over one {errand.name} task, most likely out of "
                "memory. Lower `run.chunk_size` or the threads, then run the same command again."
            )
        if not errand.is_greeting:
            self._orphans.append(errand)

    def _quarantine(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            known = self._usage.faults.get(fault.unit.key)
            if known and known.wrong_numbers >= fault.wrong_numbers:
                continue
            self._usage.faults[fault.unit.key] = fault
            if fault.wrong_numbers and self.on_wrong_numbers:
                self.on_wrong_numbers(fault)
            remember(self._client, fault)
            self._warn(f"{fault.unit} is quarantined: {fault.reason}")
            for errand in [*self._orphans, *(errand for _, errand in self._running.values())]:
                errand.deaths = 0  # the device explains them
            for member in self.able():
                if member.greeting and member.greeting.device == fault.unit:
                    self._greet_again(member)

    def _call_roll(self) -> None:
        self._called_at = time.monotonic()
        threads: dict[str, int] = self._client.nthreads()
        for address in self.members.keys() - threads.keys():
            self._dismiss(address)
        if threads and self._job.device != "cpu":
            self._quarantine(remembered(self._client))
        for address in sorted(threads.keys() - self.members.keys()):
            member = self.members[address] = Member(address, threads[address])
            if self._supervise:
                self._greet(member)
            else:
                self.start(member, "version", ASK_VERSION, partial(self._versioned, member))
        self._check_prospects()

    def _dismiss(self, address: str) -> None:
        gone = self.members.pop(address)
        for future in [f for f, (member, _) in self._running.items() if member is gone]:
            self._bereaved(self._take_back(future))
        for future in gone.held:
            future.release()

    def _versioned(self, member: Member, version: object) -> None:
        if mismatch := version_mismatch(version):
            self._greeted(member, Greeting(excuse=mismatch))
        else:
            self._greet(member)

    def _greet(self, member: Member) -> None:
        self.start(member, "greet", self._greet_task, partial(self._greeted, member), priority=3)

    def _greet_again(self, member: Member) -> None:
        if member.greeting and member.greeting.device:
            member.greeting = None
            self._greet(member)

    def _greeted(self, member: Member, greeting: Greeting) -> None:
        if greeting.excuse and not greeting.lacks_device and not self._supervise:
            greeting = greeting._replace(excuse=f"The worker {member.address}: {greeting.excuse}")
            self._warn(f"{greeting.excuse} It is left out.")
        member.greeting = greeting
        self._under_way |= greeting.device is not None
        if greeting.device and greeting.device.key in self._usage.faults:
            self._greet_again(member)

    def _check_prospects(self) -> None:
        """Say so if there are no workers, and give up if none of them is fit for the job."""
        now, greetings = time.monotonic(), [member.greeting for member in self.members.values()]
        if greetings:
            self._company_at = now
        elif not self._supervise and now - self._company_at > _PATIENCE_SECONDS:
            self._warn("The cluster has no workers. Waiting for one.")

        unfit = [greeting for greeting in greetings if greeting and not greeting.device]
        lack_device = any(greeting.lacks_device for greeting in unfit)
        may_join = not self._supervise and (lack_device or self._under_way)
        if not unfit or len(unfit) < len(greetings):
            self._hopeful_at = now
        elif may_join and now - self._hopeful_at < _LATECOMER_SECONDS:
            self._warn(f"No worker is fit for this job. Waiting {_LATECOMER_SECONDS} s for one.")
        elif lack_device and self._usage.faults:
            raise TilepipeError(
                f"run.device: `{self._job.device}` has no device left, as those that failed are "
                "quarantined. Mend the driver or set `device: auto`, then run the command again."
            )
        else:
            raise (TilepipeError if self._under_way else Refused)(unfit[0].excuse)
