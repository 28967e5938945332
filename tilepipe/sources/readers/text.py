"""GDAL reads as 0 whatever a text grid garbles or omits. These checks catch that."""

import re
from array import array
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights
from tilepipe.errors import TilepipeError
from tilepipe.sources.raster import Raster

_KEYWORD = re.compile(rb"\s*(?!nan|null|inf)[a-z_]+\s+\S+\s*$", re.IGNORECASE)
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_VOID = re.compile(rb"[-+]?(nan(\(ind\))?|inf|1\.#(qnan|ind|inf)0*)|null", re.IGNORECASE)
_PLAIN = b"0123456789.-+ \t\r\n"
# Three numbers, apart by commas or with commas for decimal points.
_POINT = re.compile(
    rb"([-+]?\.?\d[-+.,\deE]*+([\s;]++|$)){3}|([-+]?\.?\d[-+.\deE]*+\s*+(,\s*+|$)){3}"
)


def asc_voids(raster: Raster, path: Path) -> NDArray[np.int64]:
    """The cells spelled as not a number, in order. There must be one value for each cell."""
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
                        raise _garbled(raster, f"line {number} has {word!r}, which is not a number")
            count += len(values)
    if count != (cells := raster.grid.window.pixels):
        raise _garbled(raster, f"it has {count} values, but its header describes {cells}")
    return np.array(voids, np.int64)


def void_missing_points(raster: Raster, path: Path, values: Heights, fill: float | None) -> None:
    """An XYZ file may leave points out. GDAL does not always notice, and they become 0."""
    points = 0
    with path.open(encoding="latin-1") as file:
        for number, text in enumerate(file, 1):
            line = text.encode("latin-1").strip().rstrip(b"\x1a")
            if _POINT.match(line):
                points += 1
            elif points and line:
                raise _garbled(raster, f"line {number} is {text.strip()[:60]!r}, not three numbers")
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


def _garbled(raster: Raster, cause: str) -> TilepipeError:
    return TilepipeError(f"{raster}: {cause}. Correct it, or download it again.")
