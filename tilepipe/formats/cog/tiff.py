"""Write and parse the directories (IFDs) of a classic TIFF or a BigTIFF."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    SAMPLES_PER_PIXEL = 277
    PLANAR_CONFIGURATION = 284
    PREDICTOR = 317
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    SAMPLE_FORMAT = 339
    PIXEL_SCALE = 33550  # the lowest GeoTIFF tag
    GDAL_NODATA = 42113
    TILE_CRCS = 65120  # tilepipe's own, in the range for private use


Directory = Mapping[int, NDArray[Any]]  # text is an array of "S1"

_TYPES = {"|S1": 2, "<u2": 3, "<u4": 4, "<f8": 12, "<u8": 16}
_DTYPES = {number: np.dtype(name) for name, number in _TYPES.items()}
# These grow with the image, so they follow all the directories, which readers fetch at once.
_INDEX_TAGS = (Tag.TILE_OFFSETS, Tag.TILE_SIZES, Tag.TILE_CRCS)


def header(directories: Sequence[Directory], ghost: bytes, big: bool) -> bytes:
    """Return the start of a file: the signature, `ghost`, the directories and their tile indexes.

    `ghost` is GDAL's ghost area, the text that declares a COG's layout. `big` selects BigTIFF. The
    result's length depends only on the sizes of the arrays, and not on their values.
    """
    word, count = ("Q", "Q") if big else ("I", "H")
    entry = struct.Struct(f"<HH{word}{struct.calcsize(word)}s")
    signature = struct.pack("<2sHHH", b"II", 43, 8, 0) if big else b"II*\0"
    out = bytearray(signature + struct.pack(f"<{word}", 0) + ghost)
    link = len(signature)
    indexes: list[tuple[int, bytes]] = []

    def append(data: bytes, pointer: int) -> None:
        out.extend(bytes(len(out) % 2))
        struct.pack_into(f"<{word}", out, pointer, len(out))
        out.extend(data)

    for directory in directories:
        append(struct.pack(f"<{count}", len(directory)), link)
        values: list[tuple[int, bytes]] = []
        for tag, array in sorted(directory.items()):
            data = array.tobytes()
            out.extend(entry.pack(tag, _TYPES[array.dtype.str], array.size, data))
            if len(data) > struct.calcsize(word):
                pointer = len(out) - struct.calcsize(word)
                (indexes if tag in _INDEX_TAGS else values).append((pointer, data))
        link = len(out)
        out.extend(struct.pack(f"<{word}", 0))
        for pointer, data in values:
            append(data, pointer)
    for pointer, data in indexes:
        append(data, pointer)
    return bytes(out)


def directories(start: bytes) -> Iterator[dict[int, NDArray[Any]]]:
    """Yield each directory of a little-endian TIFF, as arrays by tag.

    `start` must be enough of the file to hold the directories and their values.
    """
    word, count, link = ("<Q", "<Q", 8) if start[2] == 43 else ("<I", "<H", 4)
    entry, width = struct.Struct(f"<HH{word[1] * 2}"), struct.calcsize(word)
    while at := struct.unpack_from(word, start, link)[0]:
        first = at + struct.calcsize(count)
        link = first + entry.size * struct.unpack_from(count, start, at)[0]
        directory = {}
        for at in range(first, link, entry.size):
            tag, kind, size, pointer = entry.unpack_from(start, at)
            dtype = _DTYPES[kind]
            place = at + entry.size - width if size * dtype.itemsize <= width else pointer
            directory[tag] = np.frombuffer(start, dtype, size, place)
        yield directory
