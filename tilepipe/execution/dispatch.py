"""Which machine unpacks and warps what next, so that each archive is fetched about once.

Chunks are put in one line, source by source along a Hilbert curve, so that any stretch of the line
is a compact region. Each machine works through a stretch. One with nothing left takes the far half
of the longest, unless too much would then be fetched twice.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tilepipe.core.grid import NOWHERE, Window, middle
from tilepipe.core.hilbert import tile_ids
from tilepipe.model.plan import Chunk
from tilepipe.sources.partial_read import can_read_early
from tilepipe.sources.raster import Raster

_CURVE_ZOOM = 18  # enough for the longest side, in the smallest chunks
_CLAIMS_PER_THREAD = 16  # about half an archive's chunks: unpacking runs this far ahead
# A chunk that needs more than this fetches as it reads, or all of it would sit in scratch at once.
_MAX_BYTES_AHEAD = 8 << 30
_SHARE_FETCHED_AGAIN = 0.5  # of all the sources' bytes, to keep machines busy
_WORTH_A_FETCH = 8  # output bytes for each fetched, at which fetching is too little to count


@dataclass
class _Machine:
    line: deque[int] = field(default_factory=deque)
    ready: deque[int] = field(default_factory=deque)
    missing: dict[int, set[str]] = field(default_factory=dict)  # by chunk, the rasters it awaits
    early: dict[int, set[str]] = field(default_factory=dict)  # likewise, but already handed out
    to_unpack: deque[Raster] = field(default_factory=deque)
    asked: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    unpacking: int = 0
    threads: int = 0
    declined: float = math.inf  # the length of the line that it last would not take over


class Dispatcher:
    """Hands out positions in `chunks`."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self._unclaimed = deque(_in_working_order(chunks))
        self._machines: dict[str, _Machine] = {}
        self._met: set[str] = set()  # those that have left too: their successors need a share
        self._readers = Counter(raster.key for chunk in chunks for raster in _packed(chunk))
        self._sizes = {raster.key: raster.size for chunk in chunks for raster in _packed(chunk)}
        self._fetched_again = 0
        self._depth = cache(lambda number: _depth(chunks[number]))

    def set_machines(self, threads: Mapping[str, int]) -> None:
        """Take back the work of machines that have left. One gets it, and others take it over."""
        for name in self._machines.keys() - threads.keys():
            gone = self._machines.pop(name)
            self._unclaimed.extend([*gone.ready, *gone.missing, *gone.line])
        self._met.update(threads)
        for name, count in threads.items():
            self._machines.setdefault(name, _Machine()).threads = count
        if self._unclaimed and self._machines:
            min(self._machines.values(), key=lambda it: len(it.line)).line.extend(self._unclaimed)
            self._unclaimed.clear()
            for machine in self._machines.values():
                machine.declined = math.inf

    def next_for(self, name: str) -> Raster | int | None:
        """A raster to unpack, a chunk to warp, or nothing for now."""
        machine = self._machines[name]
        if not (machine.line or machine.ready or machine.missing):
            self._take_over(machine)
        room = machine.threads * _CLAIMS_PER_THREAD - len(machine.ready) - len(machine.missing)
        for _ in range(min(room, len(machine.line))):
            if machine.to_unpack:  # what is claimed is lost to other machines
                break
            self._claim(machine, machine.line.popleft())
        if machine.to_unpack and machine.unpacking < machine.threads:
            machine.unpacking += 1
            return machine.to_unpack.popleft()
        return machine.ready.popleft() if machine.ready else None

    def early_for(self, name: str) -> int | None:
        """For a machine that still awaits its first source, a chunk near the top of its sources."""
        machine = self._machines[name]
        if machine.held or machine.to_unpack or not machine.missing:
            return None
        number = min(machine.missing, key=self._depth)
        if self._depth(number) >= 1:
            return None
        machine.early[number] = machine.missing.pop(number)
        return number

    def awaits(self, name: str, number: int) -> bool:
        """Whether an early chunk's sources are still being unpacked."""
        return name in self._machines and number in self._machines[name].early

    def again(self, number: int) -> None:
        self._unclaimed.append(number)

    def unpacked(self, name: str, raster: Raster) -> None:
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
        """The keys of the rasters that no chunk needs any more."""
        keys = [raster.key for raster in _packed(self._chunks[number])]
        self._readers.subtract(keys)
        return [key for key in keys if not self._readers[key]]

    def _claim(self, machine: _Machine, number: int) -> None:
        rasters = _needed_first(self._chunks[number])
        machine.to_unpack.extend(raster for raster in rasters if raster.key not in machine.asked)
        keys = {raster.key for raster in rasters}
        machine.asked |= keys
        if missing := keys - machine.held:
            machine.missing[number] = missing
        else:
            machine.ready.append(number)

    def _take_over(self, idle: _Machine) -> None:
        lines = [(line, it) for it in self._machines.values() for line in (it.line, it.ready)]
        longest, busy = max(lines, key=lambda pair: len(pair[0]))
        if not 1 < len(longest) <= 0.75 * idle.declined:
            return
        numbers, half = list(longest), len(longest) // 2
        taken, kept = self._keys(numbers[-half:]), self._keys(numbers[:-half])
        fetched, spared = taken - idle.asked, taken - kept - busy.asked
        extra = sum(map(self._sizes.__getitem__, fetched)) - sum(
            map(self._sizes.__getitem__, spared)
        )
        if extra * _WORTH_A_FETCH > half * self._chunks[0].square.pixels * 4 and (
            self._fetched_again + extra > self._allowance()
        ):
            idle.declined = len(longest)
            return
        self._fetched_again += extra
        idle.declined = math.inf
        idle.line.extendleft(longest.pop() for _ in range(half))

    def _allowance(self) -> float:
        """With few sources, enough for each machine to have one."""
        sizes = self._sizes.values()
        return max(_SHARE_FETCHED_AGAIN * sum(sizes), (len(self._met) - 1) * max(sizes))

    def _keys(self, numbers: Iterable[int]) -> set[str]:
        return {raster.key for number in numbers for raster in _packed(self._chunks[number])}


def first_to_unpack(chunks: Sequence[Chunk], threads: int) -> list[Raster]:
    """What a lone machine will start with."""
    dispatcher = Dispatcher(chunks)
    dispatcher.set_machines({"": threads})
    turns = (dispatcher.next_for("") for _ in range(threads))
    return [turn for turn in turns if isinstance(turn, Raster)]


def _needed_first(chunk: Chunk) -> list[Raster]:
    """The rasters to unpack before a chunk starts."""
    rasters = _packed(chunk)
    return rasters if sum(raster.size for raster in rasters) <= _MAX_BYTES_AHEAD else []


def _depth(chunk: Chunk) -> float:
    """About how much of its sources must be unpacked before it can be read: 1 or more for all."""
    tiles = [it for layer in chunk.layers for it in layer.tiles if it.raster.needs_unpacking]
    if not all(can_read_early(tile.raster) for tile in tiles):
        return math.inf
    boxes = (box for tile in tiles for box in tile.footprints if box)
    return max(((chunk.square.bottom - box.top) / box.height for box in boxes), default=math.inf)


def _in_working_order(chunks: Sequence[Chunk]) -> list[int]:
    """Each chunk goes with the last of its sources to be reached."""
    spans: dict[str, Window] = defaultdict(lambda: NOWHERE)  # in chunks
    for chunk in chunks:
        for raster in chunk.rasters:
            spans[raster.key] |= chunk.square.coarsened(chunk.square.width)
    centres = np.array([middle(span)[:2] for span in spans.values()]).reshape(-1, 2)
    places = dict(zip(spans, tile_ids(_CURVE_ZOOM, *centres.T).tolist(), strict=True))
    last = [max((places[r.key] for r in chunk.rasters), default=0) for chunk in chunks]
    return sorted(range(len(chunks)), key=last.__getitem__)


def _packed(chunk: Chunk) -> list[Raster]:
    return list({r.key: r for r in chunk.rasters if r.needs_unpacking}.values())
