"""PMTiles directories: sorted entries that map tile ids to bytes, or to leaf directories."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

# `run` tiles from `id` on share these bytes. A run of 0 points to a leaf.
ENTRY = np.dtype([(name, "<i8") for name in ("id", "run", "size", "offset")])
Entries = NDArray[np.void]
Integers = NDArray[np.int64]

_LEAF_ENTRIES = 4096
_VARINT_SHIFTS = np.arange(0, 63, 7)


def tile_ids(zoom: int, cols: ArrayLike, rows: ArrayLike) -> Integers:
    """Places along a Hilbert curve, after all the tiles of lower zooms."""
    x, y = np.asarray(cols, np.int64), np.asarray(rows, np.int64)
    ids = np.full(x.shape, _first_id(zoom))
    for bit in reversed(range(zoom)):
        east, south = x >> bit & 1, y >> bit & 1
        ids += (3 * east ^ south) << 2 * bit
        x, y = _turned(x, y, east, south, 1 << bit)
    return ids


def tile_place(tile_id: int) -> tuple[int, int, int]:
    """Zoom, column and row."""
    zoom = ((3 * tile_id + 1).bit_length() - 1) // 2
    along, x, y = tile_id - _first_id(zoom), 0, 0
    for bit in range(zoom):
        east = along >> 2 * bit + 1 & 1
        south = along >> 2 * bit & 1 ^ east
        if not south:
            x, y = ((1 << bit) - 1 - y, (1 << bit) - 1 - x) if east else (y, x)
        x, y = x + (east << bit), y + (south << bit)
    return zoom, x, y


def directories(entries: Entries, root_limit: int) -> tuple[bytes, bytes]:
    """The root, and the leaves end to end."""
    if len(entries) <= _LEAF_ENTRIES and len(root := _serialised(entries)) <= root_limit:
        return root, b""
    count = _LEAF_ENTRIES
    while True:
        leaves = [_serialised(entries[at : at + count]) for at in range(0, len(entries), count)]
        pointers = np.zeros(len(leaves), ENTRY)
        pointers["id"], pointers["size"] = entries["id"][::count], [len(leaf) for leaf in leaves]
        pointers["offset"] = np.cumsum(pointers["size"]) - pointers["size"]
        if len(root := _serialised(pointers)) <= root_limit:
            return root, b"".join(leaves)
        count *= 2


def parse_directory(data: bytes) -> Entries:
    """Of one that has been inflated."""
    raw = np.frombuffer(data, np.uint8).astype(np.int64)
    ends = np.flatnonzero(raw < 128) + 1
    starts = np.concatenate([[0], ends[:-1]])
    shifts = 7 * (np.arange(len(raw)) - np.repeat(starts, ends - starts))
    numbers = np.add.reduceat((raw & 127) << shifts, starts)
    steps, runs, sizes, offsets = numbers[1:].reshape(4, numbers[0])
    entries = np.empty(len(steps), ENTRY)
    entries["id"], entries["run"], entries["size"] = np.cumsum(steps), runs, sizes
    before = np.cumsum(sizes) - sizes
    stated = np.maximum.accumulate(np.where(offsets > 0, np.arange(len(steps)), 0))
    entries["offset"] = offsets[stated] - 1 + before - before[stated]
    return entries


def gzipped(data: bytes) -> bytes:
    """With no time stamp, so that the same job gives the same bytes."""
    return zlib.compress(data, wbits=31)


def _first_id(zoom: int) -> int:
    return ((1 << 2 * zoom) - 1) // 3


def _turned(
    x: Integers, y: Integers, east: Integers, south: Integers, side: int
) -> tuple[Integers, Integers]:
    """Places within a quadrant, as the curve's next finer step sees them."""
    mirror = (side - 1) * east
    return np.where(south, x, y ^ mirror), np.where(south, y, x ^ mirror)


def _serialised(entries: Entries) -> bytes:
    offsets = entries["offset"] + 1
    offsets[1:][np.diff(entries["offset"]) == entries["size"][:-1]] = 0  # "follows the last"
    steps = np.diff(entries["id"], prepend=0)
    numbers = np.concatenate([[len(entries)], steps, entries["run"], entries["size"], offsets])
    remaining = numbers[:, None] >> _VARINT_SHIFTS
    varints = remaining & 127 | (remaining > 127) << 7
    return gzipped(varints[(remaining > 0) | (_VARINT_SHIFTS == 0)].astype(np.uint8).tobytes())
