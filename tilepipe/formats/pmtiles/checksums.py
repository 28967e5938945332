"""Compute and verify the checksums of an archive's tiles.

They are stored in its metadata, which every web map fetches. So their number is limited, and in a
large archive each covers several tiles.
"""

from collections.abc import Iterator

import numpy as np
from isal import isal_zlib
from numpy.typing import ArrayLike, NDArray

from tilepipe.formats.pmtiles.archive import Archive

_MAX_CHECKSUMS = 1024
_DIGITS = 8


def checksums(crcs: ArrayLike) -> str:
    """Return the checksums as one hex string, from each stored tile's CRC in the file's order."""
    values = np.asarray(crcs, "<u4")
    return "".join(map(_checksum, np.array_split(values, min(len(values), _MAX_CHECKSUMS))))


def checked_contents(archive: Archive, expected: str) -> Iterator[tuple[int, bytes | str]]:
    """Yield each tile's id with its bytes, or with a message if its checksum does not match."""
    header, entries = archive.header, archive.entries()
    if (len(entries), entries["run"].sum()) != (header.entry_count, header.tile_count):
        raise archive.damaged("its directories do not list the tiles that its header counts")
    entries = entries[np.argsort(entries["offset"], kind="stable")]
    _, starts = np.unique(entries["offset"], return_index=True)
    ends = np.append(starts[1:], len(entries))
    groups = np.array_split(np.arange(len(starts)), len(expected) // _DIGITS)
    for number, group in enumerate(groups):
        places = entries[starts[group]][["offset", "size"]].tolist()
        contents = [archive.content(*place) for place in places]
        found = _checksum(np.array([isal_zlib.crc32(data) for data in contents], "<u4"))
        fault = "it fails its checksum" if len(group) == 1 else "it or a neighbour fails a checksum"
        intact = found == expected[number * _DIGITS :][:_DIGITS]
        for content, data in zip(group, contents, strict=True):
            for first, run in entries[starts[content] : ends[content]][["id", "run"]].tolist():
                for tile_id in range(first, first + run):
                    yield tile_id, data if intact else fault


def _checksum(crcs: NDArray[np.uint32]) -> str:
    return f"{isal_zlib.crc32(crcs.tobytes()):0{_DIGITS}x}"
