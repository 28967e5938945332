"""Define the steps of reading that a format can override. The defaults suit most rasters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import ClassVar, Protocol

from rasterio.io import DatasetReader

from tilepipe.errors import TilepipeError
from tilepipe.io.entries import Entry, is_on_disk
from tilepipe.io.extract import OnWritten, extract, relative_names
from tilepipe.io.gdal.mount import mounted
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import ReadAt
from tilepipe.sources.header_reader import Header, HeaderReader, Siblings
from tilepipe.sources.raster import Raster


class NotHeights(TilepipeError):
    """The file is not damaged, but holds something other than heights."""

    def __init__(self, entry: Entry, reason: str, remedy: str) -> None:
        super().__init__(f"{entry}: cannot open it as a raster: {reason}. {remedy}")
        self.reason = reason


class NotGeoreferenced(NotHeights):
    """The file is not a georeferenced raster. That is an error if its name implies heights."""


class Reader(Protocol):
    """A reader handles what is particular to one kind of source file.

    The reader that `claims` a file opens it. Later steps use the reader for its GDAL driver.
    """

    drivers: ClassVar[tuple[str, ...]] = ()  # GDAL's names
    unpacked_driver: ClassVar[str] = ""  # of the file in scratch, if unpacking changes its format
    remedy: ClassVar[str] = "Check that it downloaded whole, with its sidecar files."

    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        """Return whether a file, by its name or first bytes, must be opened by this reader."""
        return False

    def open_header(
        self, entry: Entry, headers: HeaderReader, siblings: Siblings, variable: str
    ) -> AbstractContextManager[Header]:
        """Open a file with its sidecars, as a context manager that yields its header.

        `variable` is a pattern that chooses among the grids of a file that has several.
        """
        return headers.opened(headers.with_sidecars(entry, siblings))

    def check(self, header: Header, headers: HeaderReader) -> None:
        """Raise if the file is damaged in a way that GDAL would not notice."""
        return

    def nodata(self, dataset: DatasetReader) -> float | None:
        return None if dataset.nodata is None else float(dataset.nodata)

    def vertical_crs(self, dataset: DatasetReader) -> str | None:
        """Return a vertical CRS that the file names outside its CRS."""
        return None

    def needs_unpacking(self, header: Header) -> bool:
        """Return whether the raster must be copied to scratch, rather than read in place."""
        return not all(map(is_on_disk, header.files))

    def in_place(
        self, files: Sequence[Entry], reader: Callable[[Entry], ReadAt]
    ) -> AbstractContextManager[str]:
        """Return a context that yields a path at which GDAL opens a raster that is not unpacked."""
        return _mounted_together(files, reader)

    def needs_sidecar(self, name: str) -> bool:
        """Return whether this sidecar is needed to read the pixels."""
        return True

    def extract(
        self, entry: Entry, path: Path, scratch: Scratch, progress: OnWritten | None = None
    ) -> None:
        """Write a raster's main file to `path` in scratch."""
        extract(entry, path, scratch, progress)

    def decode(self, raster: Raster, path: Path) -> None:
        """Change the file in scratch, once, into a form that is quick to read by window."""
        return

    def can_map(self, raster: Raster) -> bool:
        """Return whether the file in scratch can be mapped into memory as float32."""
        return False


@contextmanager
def _mounted_together(files: Sequence[Entry], reader: Callable[[Entry], ReadAt]) -> Iterator[str]:
    with mounted(names := relative_names(tuple(files)), reader) as folder:
        yield folder + next(iter(names))


class PlainReader(Reader):
    """This reader uses all the defaults, for formats that have no reader of their own."""
