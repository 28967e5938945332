"""How often machines with their own scratch fetch each archive, played out without a cluster."""

import heapq
import itertools
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.downloads import find, write_as
from tests.support.rasters import hills, write_zip
from tilepipe.core.grid import Window
from tilepipe.execution.dispatch import Dispatcher
from tilepipe.sources.raster import Raster


def mosaic(raster, across, side):
    """The chunks of a square of tiles, each `side` pixels wide and reaching 6 further."""
    chunks = {}
    for col, row in itertools.product(range(across), repeat=2):
        tile = replace(
            raster, files=(replace(raster.files[0], path=f"{col} {row}", size=4 * side**2),)
        )
        for square in Window(
            col * side, row * side, (col + 1) * side + 6, (row + 1) * side + 6
        ).squares(2048):
            chunks.setdefault(square, SimpleNamespace(square=square, rasters=[])).rasters += [tile]
    return sorted(chunks.values(), key=lambda chunk: (chunk.square.top, chunk.square.left))


def fetches(chunks, machines, threads, seed=0):
    """Machines join one by one. Returns the fetches, and the time in tenths of an unpacking."""
    dispatcher, chance, numbers = Dispatcher(chunks), random.Random(seed), itertools.count()
    events = [(chance.uniform(0, 5), next(numbers), f"m{n}", None) for n in range(machines)]
    heapq.heapify(events)
    room, done, fetched = {}, [], 0
    while events:
        now, _, name, turn = heapq.heappop(events)
        if turn is None:
            room[name] = threads
        else:
            room[name] += 1
            if isinstance(turn, Raster):
                dispatcher.unpacked(name, turn)
            else:
                done.append(turn)
        dispatcher.set_machines(dict.fromkeys(room, threads))
        for name in room:
            while room[name] and (turn := dispatcher.next_for(name)) is not None:
                room[name] -= 1
                fetched += (is_fetch := isinstance(turn, Raster))
                seconds = chance.uniform(0.7, 1.3) * (10 if is_fetch else 1)
                heapq.heappush(events, (now + seconds, next(numbers), name, turn))
    assert sorted(done) == list(range(len(chunks)))
    return fetched, now


@pytest.mark.parametrize(("across", "side"), [(45, 1200), (20, 3600), (6, 10800), (3, 10800)])
@pytest.mark.parametrize("threads", [2, 16])
def test_each_archive_is_fetched_about_once(tmp_path, across, side, threads):
    archive = write_zip(tmp_path / "a.zip", write_as(tmp_path / "a.tif", hills(9, 9)))
    chunks = mosaic(find(archive).rasters[0], across, side)
    alone, together = fetches(chunks, 1, threads), fetches(chunks, 4, threads)
    assert alone[0] == across**2
    assert together[0] <= 1.5 * across**2
    assert across < 20 or together[1] < alone[1] / 2.5, "nor are machines left idle for that"


def test_a_machine_that_replaces_a_dead_one_gets_work(tmp_path):
    archive = write_zip(tmp_path / "a.zip", write_as(tmp_path / "a.tif", hills(9, 9)))
    dispatcher = Dispatcher(mosaic(find(archive).rasters[0], 1, 10800))
    for newcomer in ("first", "second", "third"):
        dispatcher.set_machines({"staying": 1})
        dispatcher.set_machines({"staying": 1, newcomer: 1})
        assert isinstance(dispatcher.next_for(newcomer), Raster)


@pytest.mark.parametrize("across", [4, 8, 18, 100])
@pytest.mark.parametrize("speeds", [(1, 1, 1, 1), (2, 1, 1, 1), (4, 4, 4, 1), (1, 1, 1, 0)])
def test_processes_keep_to_their_columns_but_leave_no_chunk_far_behind(across, speeds):
    squares = list(Window(0, 0, across * 2048, 40 * 2048).squares(2048))
    dispatcher = Dispatcher(
        [SimpleNamespace(square=it, rasters=[]) for it in squares], by_rows=True
    )
    dispatcher.set_machines({"": 16})
    turns = itertools.cycle([process for process, it in enumerate(speeds) for _ in range(it)])
    owners = {dispatcher.next_for("", it, 4): it for it in itertools.islice(turns, len(squares))}
    assert sorted(owners) == list(range(len(squares)))
    assert max(turn - number for turn, number in enumerate(owners)) <= 4 * 16
    same = [owners[number] == owners[number - across] for number in range(across, len(squares))]
    assert sum(same) > 0.6 * len(same)
