"""Write and parse PMTiles directories, which map tile ids to bytes or to leaf directories."""

import zlib

import numpy as np
from numpy.typing import NDArray

# `run` tiles from `id` on share these bytes. A run of 0 points to a leaf.
ENTRY = np.dtype([(name, "<i8") for name in ("id", "run", "size", "offset")])
Entries = NDArray[np.void]

_LEAF_ENTRIES = 4096
_VARINT_SHIFTS = np.arange(0, 63, 7)


def directories(entries: Entries, root_limit: int) -> tuple[bytes, bytes]:
    """Return the gzipped root directory, within `root_limit` bytes, and its leaves end to end."""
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
    """Return the entries of a directory that has already been decompressed."""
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
    """Compress with gzip and no timestamp, so that the same job gives the same bytes."""
    return zlib.compress(data, wbits=31)


def _serialised(entries: Entries) -> bytes:
    offsets = entries["offset"] + 1
    offsets[1:][np.diff(entries["offset"]) == entries["size"][:-1]] = 0  # 0 means contiguous
    steps = np.diff(entries["id"], prepend=0)
    numbers = np.concatenate([[len(entries)], steps, entries["run"], entries["size"], offsets])
    remaining = numbers[:, None] >> _VARINT_SHIFTS
    varints = remaining & 127 | (remaining > 127) << 7
    return gzipped(varints[(remaining > 0) | (_VARINT_SHIFTS == 0)].astype(np.uint8).tobytes())
