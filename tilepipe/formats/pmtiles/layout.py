"""Arrange staged tiles in an archive: sorted by id, with identical tiles stored only once."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tilepipe.core.hilbert import Integers
from tilepipe.formats.pmtiles.directory import ENTRY, Entries
from tilepipe.formats.writer import Span, TileIndex, Tiles

_BATCH_BYTES = 16 << 20
_BATCH_TILES = 4096


class Layout(NamedTuple):
    entries: Entries
    contents: Integers  # which of the given tiles are stored, in the file's order


def lay_out(ids: Integers, sizes: Integers, groups: Integers) -> Layout:
    """Return the directory entries and the storage order for tiles that are given in any order.

    Tiles that have the same value in `groups` are identical, and share their bytes.
    """
    order = np.argsort(ids)
    ids, sizes, groups = ids[order], sizes[order], groups[order]
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    stored = np.sort(firsts)
    offsets = np.zeros(len(ids), np.int64)
    offsets[stored] = np.cumsum(sizes[stored]) - sizes[stored]

    continues = (np.diff(ids) == 1) & (np.diff(groups) == 0)
    starts = np.flatnonzero(np.concatenate([[True], ~continues]))
    entries = np.empty(len(starts), ENTRY)
    entries["id"], entries["run"] = ids[starts], np.diff(starts, append=len(ids))
    entries["size"], entries["offset"] = sizes[starts], offsets[firsts[group_of[starts]]]
    return Layout(entries, order[stored])


def find_duplicates(tiles: Tiles, replaced: Mapping[int, bytes], index: TileIndex) -> Integers:
    """Return a number for each tile, which is the same only for tiles with identical bytes.

    `replaced` holds bytes to use instead of the staged ones, by position in `index`. Among a
    million tiles some share a size and a CRC by chance, so all that share them are read and hashed.
    """
    keys = tiles["size"].astype(np.uint64) << np.uint64(32) | tiles["crc"]
    _, key_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    groups = np.arange(len(keys))
    seen: dict[bytes, int] = {}
    for positions, spans in _batches(index, np.flatnonzero(counts[key_of] > 1)):
        for at, data in zip(positions, index.read(spans), strict=True):
            groups[at] = seen.setdefault(hashlib.sha256(replaced.get(at, data)).digest(), at)
    return groups


def _batches(index: TileIndex, positions: Integers) -> Iterator[tuple[list[int], list[Span]]]:
    """Yield batches of positions and spans in staged order, so that neighbours share a read."""
    positions = index.as_staged(positions)
    weights = np.maximum(index.tiles["size"][positions], _BATCH_BYTES // _BATCH_TILES)
    _, starts = np.unique(np.cumsum(weights) // _BATCH_BYTES, return_index=True)
    for start, end in pairwise([*starts, len(positions)]):
        yield positions[start:end].tolist(), list(index.spans(positions[start:end]))
