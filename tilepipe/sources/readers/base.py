"""What each kind of source can do its own way. The defaults suit most rasters."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Protocol

from rasterio.io import DatasetReader

from tilepipe.io.entries import Entry, is_on_disk
from tilepipe.sources.header_reader import Header, HeaderReader, Siblings
from tilepipe.sources.raster import Raster


class Reader(Protocol):
    """The reader that `claims` a file opens it. From then on, the one for its driver takes over."""

    drivers: ClassVar[tuple[str, ...]] = ()  # GDAL's names
    unpacked_driver: ClassVar[str] = ""  # of the file in scratch, if `decode` changes its format
    remedy: ClassVar[str] = "Check that it downloaded whole, with its sidecar files."

    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        """Return whether a file, by its name or first bytes, must be opened by this reader."""
        return False

    def open_header(
        self, entry: Entry, headers: HeaderReader, siblings: Siblings, variable: str
    ) -> AbstractContextManager[Header]:
        """`variable` is a pattern that chooses among the grids of a file that has several."""
        return headers.opened(headers.with_sidecars(entry, siblings))

    def check(self, header: Header, headers: HeaderReader) -> None:
        """Raise at damage that GDAL would not notice."""
        return

    def nodata(self, dataset: DatasetReader) -> float | None:
        return None if dataset.nodata is None else float(dataset.nodata)

    def vertical_crs(self, dataset: DatasetReader) -> str | None:
        """Return a vertical CRS that the file names outside its CRS."""
        return None

    def needs_unpacking(self, header: Header) -> bool:
        """Return whether it is copied to scratch first. If not, it is read where it lies."""
        return not all(map(is_on_disk, header.files))

    def needs_sidecar(self, name: str) -> bool:
        """Return whether reading the pixels takes this sidecar."""
        return True

    def decode(self, raster: Raster, path: Path) -> None:
        """Change the file in scratch, once, into a form that is quick to read by window."""
        return

    def can_map(self, raster: Raster) -> bool:
        """Return whether the file in scratch can be mapped into memory as float32."""
        return False


class PlainReader(Reader):
    """This reads whatever needs no reader of its own."""
