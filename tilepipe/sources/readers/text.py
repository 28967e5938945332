"""Read and check ASCII grids and XYZ files, whose malformed or missing values GDAL reads as 0."""

import re
import threading
from array import array
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from tilepipe.core.grid import Heights
from tilepipe.errors import TilepipeError
from tilepipe.io.entries import Entry
from tilepipe.sources.header_reader import Header, HeaderReader
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers.sequential import SequentialReader, Strips
from tilepipe.sources.rules import XYZ_SUFFIXES

_KEYWORD = re.compile(rb"\s*(?!nan|null|inf)[a-z_]+\s+\S+\s*$", re.IGNORECASE)
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_VOID = re.compile(rb"[-+]?(nan(\(ind\))?|inf|1\.#(qnan|ind|inf)0*)|null", re.IGNORECASE)
_PLAIN = b"0123456789.-+ \t\r\n"
# This matches three numbers. Commas may be the separators or the decimal points.
_POINT = re.compile(
    rb"([-+]?\.?\d[-+.,\deE]*+([\s;]++|$)){3}|([-+]?\.?\d[-+.\deE]*+\s*+(,\s*+|$)){3}"
)


class AsciiGridReader(SequentialReader):
    drivers = ("AAIGrid",)

    def strips(self, raster: Raster, path: Path, dataset: DatasetReader) -> Strips:
        voids = _asc_voids(raster, path)
        for strip, values in super().strips(raster, path, dataset):
            start = strip.row_off * dataset.width
            first, last = np.searchsorted(voids, [start, start + values.size])
            values.flat[voids[first:last] - start] = np.nan
            yield strip, values


class XyzReader(SequentialReader):
    drivers = ("XYZ",)
    remedy = (
        "After at most one line of titles, each must be plain numbers x y z, on a regular grid. "
        "Sort its points into rows (`sort -k2,2n -k1,1n`) if some are missing."
    )
    _decode_lock = threading.Lock()  # GDAL's cache of points is shared by all threads

    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        return entry.path.lower().endswith(XYZ_SUFFIXES)

    def check(self, header: Header, headers: HeaderReader) -> None:
        headers.has_scanned = True  # GDAL has read every line to find the grid

    def nodata(self, dataset: DatasetReader) -> None:
        """Return None. The driver's nodata is only its fill for gaps, which `strips` makes void."""

    def decode(self, raster: Raster, path: Path) -> None:
        with self._decode_lock:
            super().decode(raster, path)

    def strips(self, raster: Raster, path: Path, dataset: DatasetReader) -> Strips:
        values = dataset.read(1, out_dtype=np.float32)
        _void_missing_points(raster, path, values, dataset.nodata)
        yield Window(0, 0, dataset.width, dataset.height), values


def _asc_voids(raster: Raster, path: Path) -> NDArray[np.int64]:
    """Return the sorted flat indices of the cells that are written as NaN, null or infinity.

    Raise if a value is malformed, or unless there is exactly one value for each cell.
    """
    count, voids = 0, array("q")
    with path.open(encoding="latin-1") as file:
        for number, text in enumerate(file, 1):
            line = text.encode("latin-1").rstrip(b"\x1a")
            if not count and _KEYWORD.match(line):
                continue
            values = line.split()
            if line.translate(None, _PLAIN) or b"-" in values:
                for cell, value in enumerate(values, count):
                    if _VOID.fullmatch(value):
                        voids.append(cell)
                    elif not _NUMBER.fullmatch(value):
                        word = value[:20].decode("latin-1")
                        raise _invalid(raster, f"line {number} has {word!r}, which is not a number")
            count += len(values)
    if count != (cells := raster.grid.window.pixels):
        raise _invalid(raster, f"it has {count} values, but its header describes {cells}")
    return np.array(voids, np.int64)


def _void_missing_points(raster: Raster, path: Path, values: Heights, fill: float | None) -> None:
    """Set the cells that an XYZ file omits to NaN, or raise if they cannot be identified.

    GDAL does not always notice missing points, and then reads them as 0.
    """
    points = 0
    with path.open(encoding="latin-1") as file:
        for number, text in enumerate(file, 1):
            line = text.encode("latin-1").strip().rstrip(b"\x1a")
            if _POINT.match(line):
                points += 1
            elif points and line:
                raise _invalid(raster, f"line {number} is {text.strip()[:60]!r}, not three numbers")
    gaps = values == (fill or 0)
    if (missing := values.size - points) == 0:
        return
    if not text.endswith("\n"):
        raise TilepipeError(
            f"{raster}: it lacks {missing} points and stops in mid-line, so it seems cut short. "
            "Download it again; if it is whole, end its last line."
        )
    if missing != gaps.sum():
        raise TilepipeError(
            f"{raster}: its {points} points do not fill its grid of {values.size} cells once each, "
            "and the gaps cannot be told from heights. Grid it first, as with gdal_rasterize."
        )
    values[gaps] = np.nan


def _invalid(raster: Raster, cause: str) -> TilepipeError:
    return TilepipeError(f"{raster}: {cause}. Correct it, or download it again.")
