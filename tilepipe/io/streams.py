"""Read files and archive members, as checked sequential streams or by range for headers."""

import bz2
import io
import lzma
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from isal import igzip_lib, isal_zlib

from tilepipe.errors import TilepipeError
from tilepipe.io.entries import Entry, File, Member

ReadAt = Callable[[int, int], bytes]  # (offset, size); short only at the end of the file

BULK = 16 << 20  # bytes per step; steps are large because each one waits for the GIL
_PAGE = 16 << 10
_PAGES_KEPT = 512
_MAX_PAGES_AHEAD = 64
_SMALL_BYTES = 128 << 10  # bytes; a member up to this size is read whole for its header
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_HEADER_ROOM = 1024  # for the name and extra fields, so that one read usually serves
_DEFLATE64_STEP = 8 << 10  # its inflater has no output limit, so it is fed little at a time
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "deflate": igzip_lib.IgzipDecompressor,
    "bzip2": bz2.BZ2Decompressor,
    ".gz": partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP),
    ".bz2": bz2.BZ2Decompressor,
    ".xz": lzma.LZMADecompressor,
}
# Deflate shrinks constant data 1,030 times. A ratio above this limit means a decompression bomb.
_MAX_EXPANSION = 5000
_MIN_BOMB_BYTES = 1 << 30


def damaged(entry: Entry, cause: str) -> TilepipeError:
    """Return the error for a damaged file."""
    return TilepipeError(f"{entry}: {cause}. The file is damaged: download or copy it again.")


def require_length(entry: Entry, needed: int) -> None:
    """Raise if an entry is shorter than the `needed` bytes that its header describes."""
    if entry.size < needed:
        raise damaged(entry, f"it has {entry.size} bytes, but its header describes {needed}")


def refuse_bomb(entry: Entry, size: int) -> None:
    """Raise if `size`, the bytes that `entry` unpacks to, suggests a decompression bomb."""
    if size > max(_MIN_BOMB_BYTES, _MAX_EXPANSION * entry.outermost.size):
        raise TilepipeError(
            f"{entry}: it unpacks to over {_MAX_EXPANSION:,} times the size of its download, "
            "which is the limit. If you trust it, unpack it yourself."
        )


def file_reader(file: File) -> ReadAt:
    def read_at(offset: int, size: int) -> bytes:
        end = min(offset + size, file.size)
        if end <= offset:
            return b""
        data = file.location.read(offset, end, file.version)
        if len(data) != end - offset:
            raise damaged(file, f"it ends before byte {end} of {file.size}")
        return data

    return read_at


def paged(read_at: ReadAt) -> ReadAt:
    """Wrap a reader in a page cache, whose read-ahead grows while the reads are sequential."""
    pages: OrderedDict[int, bytes] = OrderedDict()
    lock, fetched = threading.Lock(), range(0)

    def page(number: int, end: int) -> bytes:
        nonlocal fetched
        if number not in pages:
            ahead = min(2 * len(fetched), _MAX_PAGES_AHEAD) if number == fetched.stop else 0
            fetched = range(number, max(end, number + ahead))
            data = read_at(number * _PAGE, len(fetched) * _PAGE)
            for place, each in enumerate(fetched):
                pages[each] = data[place * _PAGE : (place + 1) * _PAGE]
        pages.move_to_end(number)
        while len(pages) > _PAGES_KEPT:
            pages.popitem(last=False)
        return pages[number]

    def read(offset: int, size: int) -> bytes:
        if size > _SMALL_BYTES:
            return read_at(offset, size)
        numbers = range(offset // _PAGE, (offset + size - 1) // _PAGE + 1)
        with lock:
            data = b"".join(page(number, numbers.stop) for number in numbers)
        return data[offset % _PAGE :][:size]

    return read


def blocks(read_at: ReadAt, start: int, size: int, step: int = BULK) -> Iterator[bytes]:
    for offset in range(start, start + size, step):
        yield read_at(offset, min(step, start + size - offset))


def sliced(read_at: ReadAt, start: int, length: int) -> ReadAt:
    """Return a reader of the `length` bytes that begin at `start` in another reader."""
    return lambda offset, size: read_at(start + offset, max(min(size, length - offset), 0))


def unpacked(member: Member, archive: ReadAt, step: int = BULK) -> Iterator[bytes]:
    """Yield a member's unpacked bytes, and raise if they fail any check that its format has."""
    try:
        if member.packing == "slice":
            yield from blocks(archive, member.start, member.size, step)
        elif member.is_single:
            yield from _multistream(member, blocks(archive, 0, member.packed_size, step), step)
        else:
            packed = _packed(member, archive, step)
            yield from _checked(member, _unzipped(member, packed, step))
    except (igzip_lib.IsalError, lzma.LZMAError, OSError, ValueError) as error:  # type: ignore[misc]
        raise damaged(member, f"it does not inflate ({error})") from error


def _checked(member: Member, stream: Iterable[bytes]) -> Iterator[bytes]:
    size = crc = 0
    for block in stream:
        size, crc = size + len(block), isal_zlib.crc32(block, crc)
        if size > member.size:
            break
        yield block
    if size != member.size:
        raise damaged(member, f"it is not the {member.size} bytes that its archive lists")
    if crc != member.crc:
        raise damaged(member, "its CRC is wrong")


def _unzipped(member: Member, packed: Iterable[bytes], step: int) -> Iterator[bytes]:
    if member.packing == "stored":
        yield from packed
    elif member.packing == "deflate64":
        from inflate64 import Inflater

        inflater = Inflater()
        for block in packed:
            for start in range(0, len(block), _DEFLATE64_STEP):
                yield inflater.inflate(block[start : start + _DEFLATE64_STEP])
    elif member.packing in _DECOMPRESSORS:
        decompressor = _DECOMPRESSORS[member.packing]()
        for block in packed:
            if not decompressor.eof:
                yield from _decompress_block(decompressor, block, step)
    else:
        raise TilepipeError(
            f"{member}: it is packed with neither Deflate, Deflate64 nor bzip2. Unzip it first."
        )


def _multistream(member: Member, packed: Iterable[bytes], step: int) -> Iterator[bytes]:
    """Decompress a .gz, .bz2 or .xz file, which may be several self-checking streams in a row."""
    decompressor, size = _DECOMPRESSORS[member.packing](), 0
    for block in packed:
        while block := block.lstrip(b"\0") if decompressor.eof else block:
            if decompressor.eof:
                decompressor = _DECOMPRESSORS[member.packing]()
            for piece in _decompress_block(decompressor, block, step):
                refuse_bomb(member, size := size + len(piece))
                yield piece
            block = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise damaged(member, "it is cut short")


def _packed(member: Member, archive: ReadAt, step: int) -> Iterator[bytes]:
    """Yield a zip member's compressed bytes, which follow its local header."""
    head = archive(member.start, min(step, member.packed_size + _LOCAL_HEADER_ROOM))
    skip = _header_length(member, head)
    head = head[skip : skip + member.packed_size]
    yield head
    yield from blocks(
        archive, member.start + skip + len(head), member.packed_size - len(head), step
    )


def _header_length(member: Member, head: bytes) -> int:
    signature, name, extra = _LOCAL_HEADER.unpack_from(head.ljust(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise damaged(member, "its entry is not where the archive says")
    return int(_LOCAL_HEADER.size + name + extra)


def _decompress_block(decompressor: Any, block: bytes, step: int) -> Iterator[bytes]:
    yield decompressor.decompress(block, 2 * step)
    while not (decompressor.needs_input or decompressor.eof):
        yield decompressor.decompress(b"", 2 * step)


def head_reader(member: Member, archive: ReadAt, limit: int, fallback: ReadAt) -> ReadAt:
    """Return a reader that unpacks only as much of a member as each read needs.

    Reads that go past the first `limit` bytes are passed to `fallback`. A tar member, or a large
    uncompressed zip member, is read in place.
    """
    if member.packing == "slice":
        return sliced(archive, member.start, member.size)
    if member.packing == "stored" and member.size > _SMALL_BYTES:
        skip = cache(lambda: _header_length(member, archive(member.start, _LOCAL_HEADER.size)))
        return lambda *part: sliced(archive, member.start + skip(), member.size)(*part)
    stream, head = unpacked(member, archive, _PAGE // 2), bytearray()

    def read_at(offset: int, size: int) -> bytes:
        end = min(offset + size, member.size)
        if end > max(limit, offset):
            return fallback(offset, size)
        # A small member is read to its end, so that its CRC is checked.
        while offset < end and (len(head) < end or member.size <= _SMALL_BYTES):
            if (block := next(stream, None)) is None:
                break
            head.extend(block)
        return bytes(head[offset:end])

    return read_at


class SeekableFile(io.RawIOBase):
    """This adapts a `ReadAt` function to a read-only binary file object."""

    def __init__(self, read_at: ReadAt, size: int) -> None:
        self._read_at, self._size, self._position = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        size = left if size < 0 else min(size, left)
        data = self._read_at(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data
