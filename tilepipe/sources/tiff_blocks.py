"""Fetch and decode a GeoTIFF's tiles or strips, which TIFF calls blocks, without libtiff.

That is several times as quick, and lets neighbouring blocks be fetched in one request. Only the
common kinds are decoded. GDAL reads the rest, and the blocks that fail here, so it says what is
damaged. Only Deflate's checksum is checked here, since GDAL skips it if a block comes out too long.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

from tilepipe.core.grid import Window
from tilepipe.core.threads import in_parallel
from tilepipe.io.entries import Entry, File
from tilepipe.io.streams import blocks, damaged, file_reader, paged
from tilepipe.io.tiff import NotTiff, Tag, directories
from tilepipe.kernels.cpu import native
from tilepipe.sources.raster import Raster

Bytes = NDArray[np.uint8]
Stored = NDArray[Any]

MAX_WHOLE_BYTES = 16 << 20  # a larger strip is decoded in pieces of this size at most

_CODECS = {1: "none", 5: "lzw", 8: "deflate", 32946: "deflate", 50000: "zstd"}
_DTYPES = {(1, 16): "u2", (1, 32): "u4", (2, 16): "i2", (2, 32): "i4", (3, 32): "f4", (3, 64): "f8"}
_IS_OVERVIEW, _IS_MASK = 1, 4  # bits of the subfile type
_MIN_LIBRARY_BYTES = 64 << 10  # for a smaller block, calling a library costs more than it saves
_MAX_GAP, _MAX_REQUEST = 64 << 10, 8 << 20  # bytes
# The kernel `decode.lzw` needs this room before its input, and before and after its output.
_LEAD, _SINGLE_BYTES, _STRINGS, _SPARE = 8, 256, 5120, 5120 + 16


class Undecodable(Exception):
    """A block is absent, damaged, or of a rare kind."""


class Fetched:
    """These are ranges of a file that have been fetched."""

    def __init__(self, ranges: Sequence[tuple[int, bytes]] = ()) -> None:
        self._starts, self._contents = [at for at, _ in ranges], [data for _, data in ranges]

    def get(self, start: int, size: int) -> memoryview | None:
        """Return some bytes of the file, or None unless one range holds them all."""
        if (number := bisect_right(self._starts, start) - 1) < 0:
            return None
        data = memoryview(self._contents[number])[start - self._starts[number] :][:size]
        return data if len(data) == size else None


@dataclass(frozen=True, slots=True, eq=False)
class TiffBlocks:
    """This describes the blocks of one image in a TIFF."""

    entry: Entry  # to name in errors
    extent: Window
    shape: tuple[int, int]  # of a block
    is_tiled: bool  # a tile is always whole, but the last strip may be short
    offsets: NDArray[np.int64]  # [block row, block column], as is `sizes`
    sizes: NDArray[np.int64]
    dtype: np.dtype[Any]
    codec: str  # empty if GDAL must decode it
    predictor: int

    @classmethod
    def of(cls, raster: Raster, file: File) -> "TiffBlocks | None":
        """Describe the image in `file` that a raster is, or return None if none fits it."""
        try:
            images = (
                each
                for number, each in enumerate(directories(paged(file_reader(file))))
                if not number or each.number(Tag.SUBFILE_TYPE) & (_IS_OVERVIEW | _IS_MASK) == 1
            )
            image = next(each for number, each in enumerate(images) if number == raster.overview)
            height, width = image.number(Tag.HEIGHT), image.number(Tag.WIDTH)
            if is_tiled := Tag.TILE_WIDTH in image:
                shape = image.number(Tag.TILE_HEIGHT), image.number(Tag.TILE_WIDTH)
                index = image[Tag.TILE_OFFSETS], image[Tag.TILE_SIZES]
            else:
                shape = min(image.number(Tag.ROWS_PER_STRIP, height), height), width
                index = image[Tag.STRIP_OFFSETS], image[Tag.STRIP_SIZES]
            grid = -(-height // shape[0]), -(-width // shape[1])
            offsets, sizes = (each.astype(np.int64).reshape(grid) for each in index)
            kind = image.number(Tag.SAMPLE_FORMAT, 1), image.number(Tag.BITS_PER_SAMPLE)
            codec = _CODECS.get(image.number(Tag.COMPRESSION, 1), "")
            predictor = 1 if codec == "none" else image.number(Tag.PREDICTOR, 1)
            is_single = (
                image.number(Tag.SAMPLES_PER_PIXEL, 1) == image.number(Tag.FILL_ORDER, 1) == 1
            )
        except (NotTiff, StopIteration, KeyError, ValueError, ZeroDivisionError):
            return None
        is_inside = (offsets >= 0) & (sizes >= 0) & (offsets <= file.size - sizes)
        if (height, width) != raster.grid.window.shape or not is_inside.all():
            return None
        dtype = np.dtype(image.byte_order + _DTYPES.get(kind, "u1"))
        is_common = is_single and kind in _DTYPES and not raster.masked
        is_common &= predictor in (1, 2) or (predictor == 3 and dtype.kind == "f")
        if codec == "zstd":
            is_common &= shape[0] * shape[1] * dtype.itemsize >= _MIN_LIBRARY_BYTES
        codec, layout = codec * is_common, (shape, is_tiled, offsets, sizes)
        return cls(raster.files[0], raster.grid.window, *layout, dtype, codec, predictor)

    @property
    def row_bytes(self) -> int:
        """Return the size of one decoded row of a block."""
        return self.shape[1] * self.dtype.itemsize

    @property
    def is_streamed(self) -> bool:
        """Return whether each strip is so large that `stream` should decode it."""
        is_large = self.row_bytes * self.shape[0] > MAX_WHOLE_BYTES >= 4 * self.row_bytes
        return is_large and self.codec in ("lzw", "deflate") and not self.is_tiled

    def row_offsets(self) -> NDArray[np.int64] | None:
        """Return where each row starts, if the image is in whole strips that are not compressed."""
        if self.codec != "none" or self.is_tiled or self.offsets.min() < _LEAD:
            return None
        strips, rows = np.divmod(np.arange(self.extent.height), self.shape[0])
        is_whole = ((rows + 1) * self.row_bytes <= self.sizes[strips, 0]).all()
        return self.offsets[strips, 0] + rows * self.row_bytes if is_whole else None

    def fetch(self, file: File, windows: Sequence[Window]) -> Fetched:
        """Fetch the blocks that these windows touch, merging neighbours into one request."""
        ranges: list[list[int]] = []
        for start, end in sorted(span for window in windows for span in self._spans(window)):
            if ranges and start <= ranges[-1][1] + _MAX_GAP and end <= ranges[-1][0] + _MAX_REQUEST:
                ranges[-1][1] = max(ranges[-1][1], end)
            else:
                ranges.append([start, end])
        read, threads = file_reader(file), min(file.location.store.parallel_reads, len(ranges))
        contents = in_parallel(lambda span: read(span[0], span[1] - span[0]), ranges, threads or 1)
        return Fetched([(span[0], data) for span, data in zip(ranges, contents, strict=True)])

    def decode(self, fetched: Fetched, window: Window) -> Stored:
        """Return the stored values in a window whose edges are those of blocks or of the image."""
        rows, cols = self._blocks_of(window)
        if self.offsets[rows, cols].shape[1] > 1:  # each column of tiles is decoded in one go
            lefts = range(window.left, window.right, self.shape[1])
            parts = (window & window._replace(left=at, right=at + self.shape[1]) for at in lefts)
            return np.hstack([self.decode(fetched, part) for part in parts])
        offsets, sizes = self.offsets[rows, cols.start], self.sizes[rows, cols.start]
        height = len(offsets) * self.shape[0] if self.is_tiled else window.height
        ends = np.minimum(np.arange(len(offsets) + 1) * self.shape[0], height) * self.row_bytes
        out = np.empty(_SINGLE_BYTES + int(ends[-1]) + _SPARE, np.uint8)
        ends += _SINGLE_BYTES
        first = int(offsets.min()) - _LEAD
        if first < 0 or sizes.min() <= 0:
            raise Undecodable
        together = fetched.get(first, int((offsets + sizes).max()) - first)
        if self.codec == "lzw" and together:  # strips are often of one row, so all go in one call
            _lzw(together, offsets - first, sizes, out, ends)
        else:
            for number, (offset, size) in enumerate(
                zip(offsets.tolist(), sizes.tolist(), strict=True)
            ):
                self._decode_block(
                    fetched.get(offset - _LEAD, size + _LEAD), out, ends[number:][:2]
                )
        return self._values(out[_SINGLE_BYTES : ends[-1]])[: window.height, : window.width]

    def stream(self, file: File, strip: Window) -> Iterator[Stored]:
        """Yield the rows of one strip, a few at a time."""
        number, left = strip.top // self.shape[0], strip.height * self.row_bytes
        offset, size = int(self.offsets[number, 0]), int(self.sizes[number, 0])
        if offset < _LEAD or not size:
            raise Undecodable
        held = np.empty(0, np.uint8)
        if self.codec == "lzw":
            pieces = _lzw_pieces(file, offset, size, left)
        else:
            pieces = self._inflated(blocks(file_reader(file), offset, size, MAX_WHOLE_BYTES // 4))
        for piece in pieces:
            held = np.concatenate([held, piece])[:left]
            if whole := len(held) - len(held) % self.row_bytes:
                yield self._values(held[:whole])
                held, left = held[whole:], left - whole
        if left:
            raise Undecodable

    def _blocks_of(self, window: Window) -> tuple[slice, slice]:
        rows, cols = self.shape
        across = slice(window.left // cols, -(-window.right // cols))
        return slice(window.top // rows, -(-window.bottom // rows)), across

    def _spans(self, window: Window) -> Iterator[tuple[int, int]]:
        """Yield byte ranges that hold a window's blocks, each with the lead that LZW needs."""
        place = self._blocks_of(window)
        starts, sizes = self.offsets[place].ravel(), self.sizes[place].ravel()
        first, last = int(starts.min()), int((starts + sizes).max())
        if last - first <= int(sizes.sum()) + _LEAD * sizes.size:
            spans = [(first, last)]
        else:
            spans = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
        return ((start - _LEAD, end) for start, end in spans if end > start >= _LEAD)

    def _decode_block(self, packed: memoryview | None, out: Bytes, ends: NDArray[np.int64]) -> None:
        into = out[ends[0] : ends[1]]
        if packed is None:
            raise Undecodable
        if self.codec == "lzw":
            _lzw(packed, np.array([_LEAD]), np.array([len(packed) - _LEAD]), out, ends)
        elif self.codec == "none" and len(packed) - _LEAD >= into.size:
            into[:] = np.frombuffer(packed, np.uint8, into.size, _LEAD)
        elif self.codec == "none" or not _has_filled(self.codec, packed[_LEAD:], into):
            # A last strip may have been padded to the height of the others.
            for piece in self._inflated([packed[_LEAD:]]) if self.codec == "deflate" else ():
                into[: piece.size], into = piece[: into.size], into[piece.size :]
            if into.size:
                raise Undecodable

    def _inflated(self, packed: Iterable[bytes | memoryview]) -> Iterator[Bytes]:
        """Inflate one block in pieces, and raise unless it ends with the right checksum."""
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
        with suppress(igzip_lib.IsalError):  # type: ignore[arg-type]
            for data in packed:
                while not inflater.eof and (data or not inflater.needs_input):
                    piece, data = inflater.decompress(data, MAX_WHOLE_BYTES // 4), b""
                    yield np.frombuffer(piece, np.uint8)
            if inflater.eof:
                return
        raise damaged(self.entry, "one of its tiles or strips fails its checksum")

    def _values(self, decoded: Bytes) -> Stored:
        """Undo the predictor in whole rows, whose bytes may be overwritten."""
        rows, dtype = decoded.reshape(-1, self.row_bytes), self.dtype.newbyteorder("=")
        if self.predictor == 3 and dtype == np.float32:  # its planes have no byte order
            native.load("common")["unpredict"](rows, np.empty(self.row_bytes, np.uint8))
            return rows.view(dtype)
        if self.predictor == 3:
            return np.asarray(imagecodecs.floatpred_decode(rows.view(dtype)))
        values = rows.view(self.dtype).astype(dtype, copy=False)
        if self.predictor == 2:
            words = values.view(f"u{dtype.itemsize}")
            np.cumsum(words, axis=1, dtype=words.dtype, out=words)
        return values


def _has_filled(codec: str, packed: memoryview, into: Bytes) -> bool:
    """Decode a block in one call, and return whether it had just the size of `into`."""
    try:
        return len(getattr(imagecodecs, f"{codec}_decode")(packed, out=into.data)) == into.size
    except (RuntimeError, ValueError):
        return False


def _lzw(
    packed: memoryview,
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    out: Bytes,
    ends: NDArray[np.int64],
) -> None:
    data = np.frombuffer(packed, np.uint8)
    streams = np.array([8 * starts, 8 * (starts + sizes), ends[:-1], ends[1:]]).T.copy()
    # A stream begins with the 9-bit CLEAR, except in the bit order of libtiff's earliest versions.
    if (data[starts] != 0x80).any() or _decode_lzw(data, streams, out) < len(streams):
        raise Undecodable


def _decode_lzw(data: Bytes, streams: NDArray[np.int64], out: Bytes) -> int:
    return native.load("common")["lzw"](data, streams, out, np.empty(_STRINGS, np.int64))


def _lzw_pieces(file: File, offset: int, size: int, wanted: int) -> Iterator[Bytes]:
    """Decode one long stream in pieces that end at a CLEAR, from which it can begin anew."""
    out, bit = np.empty(_SINGLE_BYTES + MAX_WHOLE_BYTES + _SPARE, np.uint8), 8 * offset
    while wanted:
        first = bit // 8 - _LEAD
        data = file_reader(file)(first, min(MAX_WHOLE_BYTES // 4, offset + size - first))
        room = min(wanted, MAX_WHOLE_BYTES)
        streams = np.array([[bit - 8 * first, 8 * len(data), _SINGLE_BYTES, _SINGLE_BYTES + room]])
        is_done = _decode_lzw(np.frombuffer(data, np.uint8), streams, out) and room == wanted
        if not (made := room if is_done else int(streams[0, 2]) - _SINGLE_BYTES):
            raise Undecodable
        yield out[_SINGLE_BYTES:][:made]
        bit, wanted = 8 * first + int(streams[0, 0]), wanted - made
