"""Read an XYZ file by parsing it once into a plain GeoTIFF in scratch, which stands in for it."""

import codecs
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rasterio
from rasterio.io import DatasetReader

from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.grid import Heights
from tilepipe.core.threads import Budget
from tilepipe.errors import TilepipeError, notice
from tilepipe.io import gdal
from tilepipe.io.entries import Entry, File, identity, is_on_disk, unchanged
from tilepipe.io.extract import OnWritten, extract, relative_names
from tilepipe.io.gdal import maybe_unplaced
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import damaged
from tilepipe.sources.header_reader import Header, HeaderReader, Siblings
from tilepipe.sources.readers.ascii_grid.header import find_header
from tilepipe.sources.readers.base import NotGeoreferenced, Reader
from tilepipe.sources.readers.xyz import grid, points
from tilepipe.sources.readers.xyz.layout import HEAD_BYTES, Layout, find_layout
from tilepipe.sources.rules import may_be_xyz

_FACTS = "TILEPIPE_FACTS"  # the tag in which the GeoTIFF keeps `Header.facts`


class XyzReader(Reader):
    drivers = ("XYZ",)
    unpacked_driver = "GTiff"
    remedy = (
        f"{Reader.remedy} A table of points must be UTF-8 text, with x, y and z "
        "in its first three columns or under those titles."
    )

    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        return may_be_xyz(entry.name)

    @contextmanager
    def open_header(
        self, entry: Entry, headers: HeaderReader, siblings: Siblings, variable: str
    ) -> Iterator[Header]:
        """Open a file as a table of points, unless it is in a format that identifies itself."""
        files = headers.with_sidecars(entry, siblings)
        with ExitStack() as stack:
            try:
                header = stack.enter_context(headers.opened(files))
            except gdal.GDAL_ERRORS as error:
                if "not recognized as" not in gdal.cause(error):
                    raise
                _refuse_utf16(entry, head := headers.reader(entry)(0, HEAD_BYTES))
                if not (layout := find_layout(head, entry.name)):
                    raise
                headers.has_scanned = True
                header = stack.enter_context(self._parsed(_used(files), headers.scratch))
                _warn_of_titles(entry, layout)
            yield header

    @contextmanager
    def _parsed(self, files: list[Entry], scratch: Scratch) -> Iterator[Header]:
        """Leave a file's grid where unpacking its raster would, and yield that as its header."""
        names = relative_names(tuple(files))

        def fill(folder: Path) -> None:
            with unchanged(lambda: files):
                for name, file in names.items():
                    (self.extract if file is files[0] else extract)(file, folder / name, scratch)

        key = fingerprint([identity(file) for file in files], "")  # the raster's
        with (
            scratch.holding(key, files[0].size, fill) as folder,
            # An .aux.xml may supply the CRS, but only the points place the grid.
            rasterio.open(
                folder / next(iter(names)), driver="GTiff", GEOREF_SOURCES="INTERNAL,PAM"
            ) as dataset,
        ):
            yield Header(dataset, files, driver="XYZ", facts=json.loads(dataset.tags()[_FACTS]))

    def nodata(self, dataset: DatasetReader) -> None:
        """Return None, since voids are NaN and a table declares no other value for them."""

    def needs_unpacking(self, header: Header) -> bool:
        return True

    def extract(
        self, entry: Entry, path: Path, scratch: Scratch, progress: OnWritten | None = None
    ) -> None:
        """Write the file's grid to `path`. A local file is parsed where it lies."""
        if isinstance(entry, File) and is_on_disk(entry):
            text = entry.location
        else:
            extract(entry, path, scratch)
            text = Location(str(path))
        _write_grid(entry, text, decoded := path.with_name("decoded.tif"), scratch.budget)
        decoded.replace(path)


def _used(files: list[Entry]) -> list[Entry]:
    """Return the first file, and those of its sidecars that GDAL reads with any raster."""
    name = files[0].name.lower()
    wanted = f"{name}.aux.xml", f"{name}.msk", f"{name}.aux", f"{name.rpartition('.')[0]}.aux"
    return [files[0], *(file for file in files[1:] if file.name.lower() in wanted)]


def _refuse_utf16(entry: Entry, head: bytes) -> None:
    """Raise if a file is a text grid in UTF-16, which in a folder would pass for a document."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = head.decode("utf-16", "replace").encode()
        if find_layout(text, entry.name) or find_header(entry, text):
            raise TilepipeError(f"{entry}: it is UTF-16, or “Unicode text”. Save it as UTF-8.")


def _warn_of_titles(entry: Entry, layout: Layout) -> None:
    if layout.rivals:
        notice(
            f"{entry}: its column {layout.z_title!r} is taken for the heights, rather than "
            f"{' or '.join(map(repr, layout.rivals))}. To use another, title only that one z."
        )
    if "depth" in layout.z_title:
        notice(
            f"{entry}: its column {layout.z_title!r} is taken for heights, which are negative "
            "below the datum. If its depths are positive, negate them."
        )


def _write_grid(entry: Entry, text: Location, path: Path, budget: Budget) -> None:
    if not (layout := find_layout(text.read(0, min(HEAD_BYTES, entry.size)), entry.name)):
        raise damaged(entry, "it is no longer a table of points")
    ends_line = text.read(max(entry.size - 256, 0), entry.size).rstrip(b" \t\x1a")[-1:] in b"\r\n"
    try:
        heights, transform, slack, by_column = grid.place(
            entry, points.read_points(entry, text, layout, budget), ends_line, budget
        )
    except grid.Scattered:
        raise _not_a_grid(entry) from None
    (height, width), dtype, fix = heights.shape, _gdal_dtype(heights, by_column), ""
    if layout.was_misread:
        fix = "its titles were ignored"
    elif by_column and dtype == "int16" and heights.min() < 0:
        fix = "its negative heights were read as one higher"
    with (
        maybe_unplaced(),
        rasterio.open(path, "w", "GTiff", width, height, 1, None, transform, "float32") as plain,
    ):
        plain.write(heights[None])
        plain.update_tags(**{_FACTS: json.dumps({"dtype": dtype, "slack": slack, "fix": fix})})
        if layout.units:
            plain.units = [layout.units]


def _gdal_dtype(heights: Heights, by_column: bool) -> str:
    """Return the type that `tilepipe warp` inherits: GDAL's, unless that is bytes or has no NaN."""
    if not all((row == row.round()).all() for row in heights):
        return "float32"
    low, high = heights.min(), heights.max()
    if -(2**15) <= low <= high < 2**15:
        return "float32" if 0 <= low <= high <= 255 and not by_column else "int16"
    return "int32" if not by_column and -(2**31) <= low <= high < 2**31 else "float32"


def _not_a_grid(entry: Entry) -> TilepipeError:
    reason = "its points are too few or too scattered to form a grid"
    remedy = (
        "Title its columns x, y and z if others were taken, or grid it first, as with gdal_grid."
    )
    return NotGeoreferenced(entry, reason, remedy)
