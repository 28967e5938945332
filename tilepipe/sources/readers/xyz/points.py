"""Parse a table of points in pieces, on every core."""

import io
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats, Heights
from tilepipe.core.threads import Budget
from tilepipe.errors import TilepipeError
from tilepipe.io.entries import Entry
from tilepipe.io.location import Location
from tilepipe.io.streams import damaged
from tilepipe.kernels.cpu import native
from tilepipe.sources.readers.xyz.layout import COMMENT, GROUPED, NUMBER, VOIDS, Layout, cells

_PIECE_BYTES = 4 << 20  # pandas holds the GIL for a millisecond or so in each call
_MAX_LINE_BYTES, _SAMPLED_BYTES = 64 << 10, 8 << 10
_PADDING = re.compile(rb"\t|^ | \s")
_THREAD_BYTES = 40 << 20  # for a piece as text and as a table
_POINT_BYTES = 16  # for a point and its cell
# Before 3.1, pandas misses the last bit of long numbers, unless it takes six times as long.
_LONG_NUMBER = re.compile(rb"[\d.]{17}")


class Coordinates(NamedTuple):
    """These are the x or the y of many points, in a form that is small if they are on a grid."""

    distinct: Floats
    codes: NDArray[np.unsignedinteger[Any]]  # for each point, an index into `distinct`


class Points(NamedTuple):
    """These are the points in one piece of a file, in its order. A void's height is NaN."""

    x: Coordinates
    y: Coordinates
    z: Heights


class _BadLine(Exception):
    """Its arguments are the index of a line in its piece, and what is wrong with it."""


def pool(budget: Budget) -> ThreadPoolExecutor:
    """Return threads that all files share, so that the text in memory is bounded."""
    return _pool(max(min(budget.threads, budget.memory // 4 // _THREAD_BYTES), 1))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "xyz")


def read_points(entry: Entry, text: Location, layout: Layout, budget: Budget) -> list[Points]:
    """Parse an entry, whose bytes are in the local file `text`. Return its non-empty pieces."""
    spans = list(pairwise(_line_starts(entry, text, layout.start)))

    def parse(span: tuple[int, int]) -> Points:
        piece = text.read(*span)
        try:
            x, y, z = _plain(piece, layout) or _as_table(piece, layout) or _by_line(piece, layout)
        except _BadLine as error:
            index, cause = error.args
            before = [(0, layout.start), *spans[: spans.index(span)]]
            number = sum(len(text.read(*it).splitlines()) for it in before if it[1]) + index + 1
            raise TilepipeError(
                f"{entry}: line {number} {cause}. Correct it, or download it again."
            ) from None
        with np.errstate(over="ignore"):
            return Points(_factorized(x), _factorized(y), z.astype(np.float32))

    pieces, room = [], budget.memory // _POINT_BYTES
    for points in pool(budget).map(parse, spans):
        if (room := room - points.z.size) < 0:
            raise TilepipeError(
                f"{entry}: it has over {budget.memory // _POINT_BYTES:,} points, too many to parse "
                f"in {budget.memory / 1e6:.0f} MB. Split it into tiles, or allow more memory "
                "(`run.memory_limit`)."
            )
        pieces += [points] * bool(points.z.size)
    return pieces


def _line_starts(entry: Entry, text: Location, start: int) -> Iterator[int]:
    """Yield the offsets that cut a file into pieces of whole lines, and then its size."""
    yield start
    while (start := start + _PIECE_BYTES) + _MAX_LINE_BYTES < entry.size:
        if not (end := re.search(rb"\n|\r(?=[^\n])", text.read(start, start + _MAX_LINE_BYTES))):
            raise damaged(entry, f"the line at byte {start} is over {_MAX_LINE_BYTES} bytes long")
        yield (start := start + end.end())
    yield entry.size


def _factorized(values: Floats) -> Coordinates:
    bits, codes = np.ascontiguousarray(values).view(np.int64), np.empty(values.size, np.uint32)
    slots, distinct = np.zeros(2 << values.size.bit_length(), np.uint32), np.empty_like(bits)
    count = native.load("table")["factorize"](bits, slots, distinct, codes)
    return Coordinates(
        distinct[:count].view(np.float64).copy(), codes.astype(np.min_scalar_type(count))
    )


def _plain(piece: bytes, layout: Layout) -> list[Floats] | None:
    """Return the x, y and z of a piece, or None unless every cell of it is a plain decimal.

    Surveys' tiles are like that. This is three times as quick as pandas, and holds no GIL.
    """
    if layout.thousands:
        return None
    piece += b"" if piece.endswith(b"\n") else b"\n"
    mark = "." if layout.has_decimal_points or layout.separator == "," else ","
    form, numbers = (ord(layout.separator), ord(mark), layout.width), np.empty(len(piece) // 2)
    count = native.load("table")["parse"](np.frombuffer(piece, np.uint8), *form, numbers)
    return None if count < 0 else [numbers[it : count : layout.width] for it in layout.columns]


def _as_table(piece: bytes, layout: Layout) -> list[Floats] | None:
    """Return the x, y and z of a piece, or None unless every line of it is plainly a point."""
    import pandas as pd  # which takes 0.3 s

    if layout.thousands or b"\0" in piece:  # pandas would end a cell at a NUL
        return None
    is_rough = pd.__version__ < "3.1" and _LONG_NUMBER.search(piece, 0, _SAMPLED_BYTES)
    if not layout.has_decimal_points and layout.separator != ",":
        piece = piece.replace(b",", b".")
    for text, separator in _attempts(piece, layout):
        with suppress(ValueError):
            table = pd.read_csv(
                io.BytesIO(text),
                sep=separator,
                header=None,
                usecols=layout.columns if layout.width > 3 else None,
                dtype=np.float64,
                na_values=VOIDS,
                keep_default_na=False,
                encoding_errors="replace",
                **({"float_precision": "round_trip"} if is_rough else {}),
            )
            if table.shape[1] != 3 or (b'"' in text and len(table) != _count_lines(text)):
                return None  # an unclosed quote takes in the lines after it
            x, y, z = (table[column].to_numpy() for column in layout.columns)
            return [x, y, z] if np.isfinite(x).all() and np.isfinite(y).all() else None
    return None


def _attempts(piece: bytes, layout: Layout) -> Iterator[tuple[bytes, str]]:
    """Yield the ways to give a piece to pandas, each as its text and separator, quickest first."""
    if (separator := layout.separator) == " ":
        # A single space saves a third. A second one would shift columns that are not parsed.
        if max(layout.columns) == 2 and not _PADDING.search(piece, 0, 1000):
            yield piece, " "
        yield piece, r"\s+"
    else:
        yield piece, separator
        for end in "\r\n":  # an empty cell is a void, but pandas cannot tell it from a lost one
            piece = piece.replace(f"{separator}{end}".encode(), f"{separator}*{end}".encode())
        yield piece, separator


def _count_lines(piece: bytes) -> int:
    return piece.count(b"\n") + (not piece.endswith(b"\n"))


def _by_line(piece: bytes, layout: Layout) -> list[Floats]:
    """Return the x, y and z of a piece that has comments or empty rows, or raise at a bad line."""
    points = []
    for index, raw in enumerate(piece.splitlines(keepends=True)):
        line = raw.decode(errors="replace").strip("\r\n\x1a\ufeff")
        if not line.strip(' \t,;"') or COMMENT.match(line):
            continue
        try:
            points.append(_point(line, layout))
        except ValueError as error:
            row = cells(line[:_MAX_LINE_BYTES].lower(), layout.separator)
            if tuple(row) != layout.titles:  # titles recur where files were joined
                cut = "" if raw.endswith((b"\r", b"\n")) else ", so the file seems cut short"
                raise _BadLine(index, f"{error}{cut}") from None
    return list(np.array(points, np.float64).reshape(-1, 3).T)


def _point(line: str, layout: Layout) -> list[float]:
    """Return a line's x, y and z, or raise a ValueError that says what is wrong with it."""
    if len(line) > _MAX_LINE_BYTES:
        raise ValueError(f"is over {_MAX_LINE_BYTES} characters long")
    row = cells(line, layout.separator if layout.separator in line else " ")
    if len(row) <= max(layout.columns):
        raise ValueError(f"is {line[:60]!r}, which has too few cells")
    # An untitled point may have one more number, such as a class. More means merged lines.
    if any(map(NUMBER.fullmatch, row[layout.width + (not layout.titles) :])):
        raise ValueError(f"is {line[:60]!r}, which has more numbers than the other lines")
    point = []
    for axis, cell in zip("xyz", (row[column] for column in layout.columns), strict=True):
        plain = _ungrouped(cell, layout)
        is_number = NUMBER.fullmatch(plain) and not ("," in plain and layout.has_decimal_points)
        value = float(plain.replace(",", ".")) if is_number else math.nan
        is_void = is_number or not cell or cell in VOIDS or cell.lower().lstrip("+-") == "inf"
        if not (math.isfinite(value) or (axis == "z" and is_void)):
            raise ValueError(f"has {cell[:30]!r} for {axis}, which is not a plain number")
        point.append(value)
    return point


def _ungrouped(cell: str, layout: Layout) -> str:
    """Remove a number's thousands separators, unless one could be its decimal mark."""
    if not (grouped := GROUPED.fullmatch(cell)):
        return cell
    is_decimal = grouped[1] == "." and layout.has_decimal_points
    is_sure = grouped[1] == layout.thousands or not (is_decimal or NUMBER.fullmatch(cell))
    return cell.replace(grouped[1], "") if is_sure else cell
