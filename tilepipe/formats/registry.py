"""What a format's package provides, and how the package is found.

For each name in `config.formats.FORMATS`, the module `formats/NAME/format.py` has a `FORMAT`.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import ClassVar, Protocol

from tilepipe.config import Output
from tilepipe.config.formats import FORMATS
from tilepipe.core.output_spec import OutputSpec
from tilepipe.formats.reading import Thumbnail
from tilepipe.formats.writer import Writer
from tilepipe.io.location import Location
from tilepipe.io.store import Stat


class Format(Protocol):
    """This is all that is known of a format without a job. A `Writer` does the rest."""

    # Where the output is a folder, these are the names of the files that make it readable.
    markers: ClassVar[tuple[str, ...]] = ()

    def writer(self, output: Output, spec: OutputSpec, location: Location) -> Writer: ...

    def bytes_per_pixel(self, output: Output, spec: OutputSpec) -> float:
        """Estimate the stored size of hilly ground, for `tilepipe plan`."""

    def stamped_files(self, location: Location, files: Mapping[str, Stat]) -> Iterable[str]:
        """Name those of an output's `files` that tilepipe wrote. A single file's name is empty."""

    def is_output_folder(self, names: Collection[str]) -> bool:
        """Return whether a folder with these files is of this format, and so may be overwritten."""
        return False

    def thumbnail(self, location: Location, side: int) -> Thumbnail | None:
        """Read an output for `tilepipe preview`, or return None if it is not of this format."""
        return None


@cache
def all_formats() -> dict[str, Format]:
    return {name: import_module(f"{__package__}.{name}.format").FORMAT for name in FORMATS}


def make_writer(output: Output, spec: OutputSpec) -> Writer:
    location = Location.of(output.path, output.storage_options)
    return all_formats()[output.stored_format].writer(output, spec, location)
