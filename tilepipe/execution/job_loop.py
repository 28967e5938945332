"""The task graph, unfolded as it runs: unpack → warp → overview → assemble."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from tilepipe.cluster.dashboard.feed import Feed
from tilepipe.cluster.executor import Crew, Member
from tilepipe.commit.assemble import Copy
from tilepipe.commit.ledger import Ledger
from tilepipe.commit.publish import copy_here, publish
from tilepipe.commit.staging import Part
from tilepipe.devices.faults import Fault
from tilepipe.execution.dispatch import Dispatcher
from tilepipe.execution.prepare import Work
from tilepipe.execution.progress import Progress, State
from tilepipe.execution.tasks import Assemble, Job, Overview, Release, Unpack, WarpChunk, Warped
from tilepipe.execution.usage import Usage
from tilepipe.formats.pyramid import Node
from tilepipe.model.plan import Chunk
from tilepipe.sources.raster import Raster


class Graph:
    def __init__(
        self, job: Job, work: Work, crew: Crew, progress: Progress, usage: Usage, feed: Feed
    ) -> None:
        self._job, self._work, self._crew, self._progress = job, work, crew, progress
        self._usage, self._feed = usage, feed
        self._done_by: dict[str, list[Chunk]] = defaultdict(list)  # in this run, by unit key
        self._resumed: list[Chunk] = []
        self._sound_attempts: set[str] = set()  # at unpacking

    def compute(self) -> None:
        """Until every node of every output is committed."""
        crew, work = self._crew, self._work
        to_do = {chunk.square for chunk in work.chunks}
        self._resumed = [chunk for chunk in work.plan.chunks if chunk.square not in to_do]
        self._begin(work.chunks)
        crew.on_wrong_numbers = self._revoke
        while not all(ledger.complete for ledger in self._work.ledgers):
            self._dispatcher.set_machines(crew.machines())
            while any(self._start_next(member) for member in crew.with_room()):
                pass
            self._feed.attend(crew.devices())
            self._feed.tell("computing")
            crew.wait()
        crew.on_wrong_numbers = None
        self._progress.end()

    def publish(self, ledger: Ledger, *, by_workers: bool) -> None:
        def run(copies: Iterable[Copy]) -> list[object]:
            if not by_workers:
                return copy_here(ledger.staging, copies)
            return self._crew.run_all("assemble", (Assemble(ledger.staging, c) for c in copies))

        self._feed.tell("publishing")
        ledger.close()
        fingerprint = self._work.fingerprint(ledger.writer)
        publish(ledger.writer, ledger.writer.recipes(ledger.index(), fingerprint), run)

    def _begin(self, chunks: list[Chunk]) -> None:
        self._chunks, self._unfinished = chunks, set(range(len(chunks)))
        self._dispatcher = Dispatcher(chunks)
        self._unchecked: list[tuple[str, int, Warped]] = []
        for chunk in chunks:
            self._feed.mark(chunk.square, State.WAITING)
        total = len(self._work.plan.chunks)
        self._progress.end()
        self._progress.begin(total, total - len(chunks))

    def _revoke(self, fault: Fault) -> None:
        """Start afresh, without what this device did in this try or an earlier one."""
        self._crew.drop_tasks()
        key, inputs = fault.unit.key, self._work.plan.chunk_fingerprint
        suspects, resumed = self._done_by.pop(key, []), self._resumed
        self._resumed = []
        for chunk in resumed:
            record = self._work.ledgers[0].earlier(inputs(chunk))
            (suspects if record and record.notes.get("unit") == key else self._resumed).append(
                chunk
            )
        for ledger in self._work.ledgers:
            ledger.revoke({ledger.writer.pyramid.leaf(c.square): inputs(c) for c in suspects})
        self._usage.revoked[key] += len(suspects)
        self._begin(suspects + [self._chunks[number] for number in sorted(self._unfinished)])

    def _start_next(self, member: Member) -> bool:
        start, job = partial(self._crew.start, member), self._job
        for ledger in self._work.ledgers:
            if ledger.due:
                node = ledger.due.popleft()
                overview = Overview(job.recipe.surface, ledger.writer, node, ledger.seeds(node))
                start("overview", overview, partial(self._made, ledger, node), priority=1)
                return True
        turn = self._dispatcher.next_for(member.machine)
        if isinstance(turn, Raster):
            then = partial(self._unpacked, member.machine, turn)
            start("unpack", Unpack(job, turn), then, priority=2)
            return True
        number = self._dispatcher.early_for(member.machine) if turn is None else turn
        if number is not None:
            chunk = self._chunks[number]
            start(
                "warp",
                WarpChunk(job, chunk, is_early=turn is None),
                partial(self._heard, member.machine, number),
                about=f"column {chunk.square.left}, row {chunk.square.top}",
                watch=partial(self._feed.mark, chunk.square),
            )
        return number is not None

    def _unpacked(self, machine: str, raster: Raster, attempt: str) -> None:
        self._dispatcher.unpacked(machine, raster)
        self._sound_attempts.add(attempt)
        unchecked, self._unchecked = self._unchecked, []
        for each in unchecked:
            self._heard(*each)

    def _heard(self, machine: str, number: int, warped: Warped) -> None:
        """Nothing is committed before the very bytes that it read have passed their CRC."""
        if warped.attempts <= self._sound_attempts:
            self._warped(number, warped)
        elif self._dispatcher.awaits(machine, number):
            self._unchecked.append((machine, number, warped))
        else:
            self._feed.mark(self._chunks[number].square, State.WAITING)
            self._dispatcher.again(number)

    def _made(self, ledger: Ledger, node: Node, part: Part) -> None:
        ledger.commit(node, ledger.inputs(node), part, {})

    def _warped(self, number: int, warped: Warped) -> None:
        chunk = self._chunks[number]
        self._unfinished.remove(number)
        self._done_by[warped.unit.key].append(chunk)
        inputs = self._work.plan.chunk_fingerprint(chunk)
        for ledger, part in zip(self._work.ledgers, warped.parts, strict=True):
            ledger.commit(ledger.writer.pyramid.leaf(chunk.square), inputs, part, warped.notes)
        self._work.tally.add(chunk, warped.notes, resumed=False)
        pixels = (chunk.square & self._work.plan.surface.grid.window).pixels
        self._usage.add_chunk(warped.unit, pixels, warped.seconds)
        self._feed.mark(chunk.square, State.DONE)
        self._progress.advance(pixels)
        if keys := self._dispatcher.finished(number):
            for member in {m.machine: m for m in self._crew.able()}.values():
                self._crew.start(member, "release", Release(self._job, keys), lambda _: None)
