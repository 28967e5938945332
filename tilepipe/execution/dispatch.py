"""Decide what each machine unpacks and warps next, so that each archive is fetched about once.

Chunks are sorted source by source along a Hilbert curve, so that any range of them covers a compact
region. Each machine works through its own queue, which is such a range. A machine that runs out of
work steals the far half of the longest queue, unless too much would then be fetched twice.

A job on one machine goes row by row instead if it can, which is the order of the output's tiles.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import numpy as np

from tilepipe.core.grid import EMPTY, Window, middle
from tilepipe.core.hilbert import tile_ids
from tilepipe.model.plan import Chunk
from tilepipe.sources.partial_read import allows_partial
from tilepipe.sources.raster import Raster
from tilepipe.sources.read import may_use_scratch

_CURVE_ZOOM = 18  # the curve spans the largest grid, even with the smallest chunks
_AHEAD_PER_THREAD = 16  # about half an archive's chunks: unpacking runs this far ahead
_MAX_STRIPE, _NEAR_PER_THREAD = 8, 4  # chunks across a stripe, and those searched for one in it
# A chunk whose sources are larger fetches them as it reads, so they are not all in scratch at once.
_MAX_BYTES_AHEAD = 8 << 30
_MAX_REFETCH_SHARE = 0.5  # this share of source bytes may be refetched to keep machines busy
_CHEAP_REFETCH_RATIO = 8  # output bytes per fetched byte, from which a refetch is always allowed


@dataclass
class _Machine:
    """This is the dispatcher's state for one machine. Chunks are indices, and rasters are keys.

    A chunk starts in `queue`. Once it is assigned, it waits in `missing` until its rasters are
    unpacked, and then in `ready` until it is handed out.
    """

    queue: deque[int] = field(default_factory=deque)
    ready: deque[int] = field(default_factory=deque)
    missing: dict[int, set[str]] = field(default_factory=dict)  # rasters awaited, by chunk
    early: dict[int, set[str]] = field(default_factory=dict)  # the same, for chunks started early
    to_unpack: deque[Raster] = field(default_factory=deque)
    asked: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    unpacking: int = 0
    threads: int = 0
    declined_length: float = math.inf  # the length of the last queue that it declined to steal from


class Dispatcher:
    """A dispatcher assigns work to machines. It refers to each chunk by its index in `chunks`."""

    def __init__(self, chunks: Sequence[Chunk], *, by_rows: bool = False) -> None:
        self._chunks = chunks
        self._unassigned = deque(range(len(chunks)) if by_rows else _hilbert_order(chunks))
        self._turns = {number: turn for turn, number in enumerate(self._unassigned)}
        self._machines: dict[str, _Machine] = {}
        self._seen_machines: set[str] = set()  # includes lost machines, as replacements fetch again
        self._readers = Counter(key for chunk in chunks for key in _in_scratch(chunk))
        self._sizes = {raster.key: raster.size for chunk in chunks for raster in _packed(chunk)}
        self._refetched_bytes = 0
        self._rows: dict[int, list[int]] = defaultdict(list)  # the chunks' lefts, by their top
        for square in sorted(chunk.square for chunk in chunks):
            self._rows[square.top].append(square.left)
        self._share_needed = cache(lambda number: _share_needed(chunks[number]))

    def set_machines(self, threads: Mapping[str, int]) -> None:
        """Set the current machines, given as the number of threads that each has.

        Unassigned chunks, including those of machines that have left, go to the machine with the
        shortest queue. Others can then steal them.
        """
        for name in self._machines.keys() - threads.keys():
            gone = self._machines.pop(name)
            self._unassigned.extend([*gone.ready, *gone.missing, *gone.queue])
        self._seen_machines.update(threads)
        for name, count in threads.items():
            self._machines.setdefault(name, _Machine()).threads = count
        if self._unassigned and self._machines:
            min(self._machines.values(), key=lambda it: len(it.queue)).queue.extend(
                self._unassigned
            )
            self._unassigned.clear()
            for machine in self._machines.values():
                machine.declined_length = math.inf

    def next_for(self, name: str, process: int = 0, processes: int = 1) -> Raster | int | None:
        """Return a raster to unpack, the index of a chunk to warp, or None if nothing is ready.

        Each of a machine's processes has its own cache of sources, so it prefers its own stripes.
        """
        machine = self._machines[name]
        if not (machine.queue or machine.ready or machine.missing):
            self._steal_work(machine)
        room = machine.threads * _AHEAD_PER_THREAD - len(machine.ready) - len(machine.missing)
        for _ in range(min(room, len(machine.queue))):
            if machine.to_unpack:  # assign no more yet, so that other machines can steal the rest
                break
            self._assign(machine, machine.queue.popleft())
        if machine.to_unpack and machine.unpacking < machine.threads:
            machine.unpacking += 1
            return machine.to_unpack.popleft()
        if not machine.ready:
            return None
        near, best, least = machine.threads * _NEAR_PER_THREAD, machine.ready[0], math.inf
        last_turn = self._turns[best] + near  # or a slow process's chunks would be left behind
        for number in (it for it in islice(machine.ready, near) if self._turns[it] < last_turn):
            if (gap := self._gap(self._chunks[number].square, process, processes)) < least:
                best, least = number, gap
            if not gap:
                break
        machine.ready.remove(best)
        return best

    def early_for(self, name: str) -> int | None:
        """Return a chunk that can start while its sources are still being unpacked, or None.

        This applies only to a machine that has not yet unpacked any source. The chunk is the one
        nearest to the top of its sources, since those rows are unpacked first.
        """
        machine = self._machines[name]
        if machine.held or machine.to_unpack or not machine.missing:
            return None
        number = min(machine.missing, key=self._share_needed)
        if self._share_needed(number) >= 1:
            return None
        machine.early[number] = machine.missing.pop(number)
        return number

    def awaits(self, name: str, number: int) -> bool:
        """Return whether the sources of a chunk that started early are still being unpacked."""
        return name in self._machines and number in self._machines[name].early

    def requeue(self, number: int) -> None:
        """Queue a chunk to be warped again."""
        self._unassigned.append(number)

    def unpacked(self, name: str, raster: Raster) -> None:
        """Record that a machine has unpacked a raster, and update the chunks that awaited it."""
        if (machine := self._machines.get(name)) is None:
            return
        machine.unpacking -= 1
        machine.held.add(raster.key)
        for number, keys in list(machine.missing.items()):
            keys.discard(raster.key)
            if not keys:
                del machine.missing[number]
                machine.ready.append(number)
        left = {number: keys - {raster.key} for number, keys in machine.early.items()}
        machine.early = {number: keys for number, keys in left.items() if keys}

    def finished(self, number: int) -> list[str]:
        """Record that a chunk is done, and return the keys of the rasters no longer needed."""
        keys = _in_scratch(self._chunks[number])
        self._readers.subtract(keys)
        return [key for key in keys if not self._readers[key]]

    def _gap(self, square: Window, process: int, processes: int) -> int:
        """Return how many chunks a chunk is from a process's stripes, which share rows equally."""
        row = self._rows[square.top]
        width = len(row) / processes / math.ceil(len(row) / (processes * _MAX_STRIPE))
        place = (bisect_left(row, square.left) + 0.5) % (processes * width)
        return max(math.ceil(abs(place - (process + 0.5) * width) - width / 2), 0)

    def _assign(self, machine: _Machine, number: int) -> None:
        """Assign a chunk to a machine, and queue any rasters that it needs unpacked there."""
        rasters = _needed_first(self._chunks[number])
        machine.to_unpack.extend(raster for raster in rasters if raster.key not in machine.asked)
        keys = {raster.key for raster in rasters}
        machine.asked |= keys
        if missing := keys - machine.held:
            machine.missing[number] = missing
        else:
            machine.ready.append(number)

    def _steal_work(self, idle: _Machine) -> None:
        """Steal the far half of the longest queue for an idle machine, unless it costs too much."""
        queues = [(queue, it) for it in self._machines.values() for queue in (it.queue, it.ready)]
        longest, busy = max(queues, key=lambda pair: len(pair[0]))
        if not 1 < len(longest) <= 0.75 * idle.declined_length:
            return
        numbers, half = list(longest), len(longest) // 2
        taken, kept = self._keys(numbers[-half:]), self._keys(numbers[:-half])
        fetched, spared = taken - idle.asked, taken - kept - busy.asked
        extra = sum(map(self._sizes.__getitem__, fetched)) - sum(
            map(self._sizes.__getitem__, spared)
        )
        if extra * _CHEAP_REFETCH_RATIO > half * self._chunks[0].square.pixels * 4 and (
            self._refetched_bytes + extra > self._refetch_budget()
        ):
            idle.declined_length = len(longest)
            return
        self._refetched_bytes += extra
        idle.declined_length = math.inf
        idle.queue.extendleft(longest.pop() for _ in range(half))

    def _refetch_budget(self) -> float:
        """Return how many bytes may be fetched again, in total, because of work stealing.

        Even with few sources, it is enough for each machine to fetch one.
        """
        sizes = self._sizes.values()
        return max(_MAX_REFETCH_SHARE * sum(sizes), (len(self._seen_machines) - 1) * max(sizes))

    def _keys(self, numbers: Iterable[int]) -> set[str]:
        return {raster.key for number in numbers for raster in _packed(self._chunks[number])}


def first_to_unpack(
    chunks: Sequence[Chunk], threads: int, *, by_rows: bool = False
) -> list[Raster]:
    """Return the rasters that a single machine with this many threads would unpack first."""
    dispatcher = Dispatcher(chunks, by_rows=by_rows)
    dispatcher.set_machines({"": threads})
    work = (dispatcher.next_for("") for _ in range(threads))
    return [item for item in work if isinstance(item, Raster)]


def costly_to_move(chunk: Chunk) -> list[str]:
    """Return the keys of the rasters that are too large to fetch again for just this chunk."""
    rasters = _needed_first(chunk)
    return [it.key for it in rasters if it.size * _CHEAP_REFETCH_RATIO > chunk.square.pixels * 4]


def _needed_first(chunk: Chunk) -> list[Raster]:
    """Return the rasters to unpack before a chunk starts."""
    rasters = _packed(chunk)
    return rasters if sum(raster.size for raster in rasters) <= _MAX_BYTES_AHEAD else []


def _share_needed(chunk: Chunk) -> float:
    """Estimate what share of its sources must be unpacked before a chunk can be read.

    A result of 1 or more means that they must be unpacked completely.
    """
    tiles = [it for layer in chunk.layers for it in layer.tiles if it.raster.needs_unpacking]
    if not all(allows_partial(tile.raster) for tile in tiles):
        return math.inf
    boxes = (box for tile in tiles for box in tile.footprints if box)
    return max(((chunk.square.bottom - box.top) / box.height for box in boxes), default=math.inf)


def _hilbert_order(chunks: Sequence[Chunk]) -> list[int]:
    """Return the chunks' indices, sorted by where their sources lie on the Hilbert curve.

    A chunk with several sources is placed with the one that comes last.
    """
    spans: dict[str, Window] = defaultdict(lambda: EMPTY)  # in chunks
    size = max((chunk.square.width for chunk in chunks), default=1)
    for chunk in chunks:
        for raster in chunk.rasters:
            spans[raster.key] |= chunk.square.coarsened(size)
    centres = np.array([middle(span)[:2] for span in spans.values()]).reshape(-1, 2)
    places = dict(zip(spans, tile_ids(_CURVE_ZOOM, *centres.T).tolist(), strict=True))
    last = [max((places[r.key] for r in chunk.rasters), default=0) for chunk in chunks]
    return sorted(range(len(chunks)), key=last.__getitem__)


def _in_scratch(chunk: Chunk) -> list[str]:
    """Return the keys of a chunk's rasters that may take room in scratch."""
    return list({raster.key: None for raster in chunk.rasters if may_use_scratch(raster)})


def _packed(chunk: Chunk) -> list[Raster]:
    """Return the distinct rasters of a chunk that need unpacking."""
    return list({r.key: r for r in chunk.rasters if r.needs_unpacking}.values())
