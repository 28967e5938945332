"""The PMTiles v3 header, and a reader of finished archives."""

import gzip
import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilepipe.core.hilbert import tile_ids
from tilepipe.errors import TilepipeError
from tilepipe.formats.pmtiles.directory import Entries, parse_directory
from tilepipe.io.location import Location

NO_COMPRESSION, GZIP = 1, 2
TILE_TYPES = {"png": 2, "webp": 4}
HEADER_SIZE = 127
SECTION_FIELDS_END = 72  # bytes of the header up to the end of its sections' offsets and sizes
ROOT_LIMIT = 16384 - HEADER_SIZE  # readers fetch the header and the root directory at once
DEGREE = 10_000_000  # the header's units in one degree

_MAGIC = b"PMTiles\x03"
_HEADER = struct.Struct("<8s11Q6B4iB2i")
_DEEPEST_LEAF = 3


class BadArchive(TilepipeError):
    """The file is readable, but is not an intact PMTiles archive."""


class Header(NamedTuple):
    root_offset: int
    root_size: int
    metadata_offset: int
    metadata_size: int
    leaves_offset: int
    leaves_size: int
    tiles_offset: int
    tiles_size: int
    tile_count: int
    entry_count: int
    content_count: int
    clustered: int
    directory_compression: int
    tile_compression: int
    tile_type: int
    min_zoom: int
    max_zoom: int
    west: int  # longitudes and latitudes are degrees times DEGREE
    south: int
    east: int
    north: int
    centre_zoom: int
    centre_longitude: int
    centre_latitude: int

    def packed(self) -> bytes:
        return _HEADER.pack(_MAGIC, *self)


class Archive:
    """An archive reads the header, the metadata and the tiles of a PMTiles file."""

    def __init__(self, location: Location) -> None:
        self.location = location
        if not (stat := location.stat()):
            raise TilepipeError(f"{location}: there is no such file. Check the path.")
        start = location.read(0, HEADER_SIZE) if stat.size >= HEADER_SIZE else b""
        if not start.startswith(_MAGIC):
            raise BadArchive(f"{location}: it is not a PMTiles v3 archive. Check the path.")
        self.header = header = Header(*_HEADER.unpack(start)[1:])
        self.size = stat.size
        self._directory = lru_cache(64)(self._read_directory)
        with self._parsing("metadata"):
            text = self._inflated(header.metadata_offset, header.metadata_size)
            self.metadata: dict[str, Any] = {**json.loads(text)}
        if header.tiles_offset + header.tiles_size > stat.size:
            raise self.damaged("it is cut short")

    def damaged(self, how: str) -> BadArchive:
        """Return the error to raise for this damage."""
        return BadArchive(f"{self.location}: {how}. Make it again, with --overwrite.")

    def tile(self, zoom: int, col: int, row: int) -> bytes | None:
        """Return a tile's image file, or None if the archive does not have that tile."""
        header = self.header
        if not (header.min_zoom <= zoom <= header.max_zoom and max(col, row) < 1 << zoom):
            return None
        wanted, place = int(tile_ids(zoom, col, row)), (header.root_offset, header.root_size)
        for _ in range(_DEEPEST_LEAF + 1):
            entries = self._directory(*place)
            if (at := int(np.searchsorted(entries["id"], wanted, side="right")) - 1) < 0:
                break
            first, run, size, offset = entries[at].item()
            if run:
                return self.content(offset, size) if wanted < first + run else None
            place = header.leaves_offset + offset, size
        return None

    def content(self, offset: int, size: int) -> bytes:
        """Return the bytes at a directory entry's offset in the tile data section."""
        return self._read(self.header.tiles_offset + offset, size)

    def entries(self) -> Entries:
        """Return the entries of all tiles. The archive must have at most one level of leaves."""
        header = self.header
        root = self._directory(header.root_offset, header.root_size)
        if root["run"].all():
            return root
        places = zip(root["offset"].tolist(), root["size"].tolist(), strict=True)
        return np.concatenate([self._directory(header.leaves_offset + o, s) for o, s in places])

    def _read_directory(self, offset: int, size: int) -> Entries:
        with self._parsing("directory"):
            return parse_directory(self._inflated(offset, size))

    def _inflated(self, offset: int, size: int) -> bytes:
        data = self._read(offset, size)
        return gzip.decompress(data) if self.header.directory_compression == GZIP else data

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.damaged("it is cut short")
        return self.location.read(offset, offset + size)

    @contextmanager
    def _parsing(self, part: str) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError, TypeError) as error:
            raise self.damaged(f"its {part} cannot be read") from error
