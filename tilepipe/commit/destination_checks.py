"""Whether a job may write where it asks to."""

import json
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from tilepipe.commit.staging import Staging, read_if_there
from tilepipe.errors import Refused
from tilepipe.formats.cog.sheets import SheetWriter, is_sheet_set
from tilepipe.formats.cog.writer import CogWriter
from tilepipe.formats.writer import Writer
from tilepipe.formats.zarr.writer import ZarrWriter
from tilepipe.io.location import Location

MARKERS = frozenset((*ZarrWriter.markers, *SheetWriter.markers))
_PUBLISHING = "publishing"  # in staging: the files at the output's path that a run may delete
_LARGEST_OBJECT = 5 << 40  # on S3
_SMALL_FILE = 1 << 31  # any disk holds one


def refuse_if_source(output: Location, sources: Iterable[Location]) -> None:
    place = resolved(output)
    for source in sources:
        if resolved(source).startswith(place):
            raise Refused(
                f"{output}: this output would replace the source {source}. "
                "Write it elsewhere, outside the folders and patterns in `sources`."
            )


def refuse_if_too_large(writer: Writer, pixels: int) -> None:
    """`pixels` are those that a source may cover."""
    cog = writer.largest_sheet if isinstance(writer, SheetWriter) else writer
    if not isinstance(cog, CogWriter):
        return
    size = cog.size_uncompressed(pixels)
    if size > _SMALL_FILE and not _holds(writer.location, size):
        raise Refused(
            f"{writer.location}: one COG could take {size / 1e9:,.0f} GB, more than a file there "
            "can hold. Give it a `sheet_size`, such as 16384, or write Zarr."
        )


def refuse_if_taken(output: Location, overwrite: bool) -> set[str]:
    """Returns, on S3, the files below the output's path, all of which may be deleted."""
    is_file = output.stat() is not None
    # On S3 one name can be both a file and a folder.
    names = set(output.files(depth=1) if output.is_local else output.files())
    is_folder = not is_file and os.path.lexists(output.path) if output.is_local else bool(names)
    whole = bool(names & set(ZarrWriter.markers)) or is_sheet_set(names)
    if is_folder and not whole:
        strangers = sorted(names - being_published(output))
        if strangers or output.is_local:
            holding = f", holding {strangers[0]}," if strangers else ""
            raise Refused(
                f"{output}: a folder is there{holding} and it is not a Zarr store or a set of "
                "sheets, so not even --overwrite will replace it. Move it, or choose another path."
            )
    if (is_file or whole) and not overwrite:
        raise Refused(
            f"{output}: it exists, and is not this job's finished output. "
            "Pass --overwrite to replace it, or choose another path."
        )
    return names


def being_published(output: Location) -> set[str]:
    """The files that an unfinished upload was to write or to delete."""
    return set(json.loads(read_if_there(Staging.beside(output).folder / _PUBLISHING) or b"[]"))


def record_publishing(output: Location, names: Iterable[str]) -> None:
    (Staging.beside(output).folder / _PUBLISHING).write(json.dumps(sorted(names)).encode())


def _holds(output: Location, size: int) -> bool:
    if not output.is_local:
        return size <= _LARGEST_OBJECT
    folder = next(folder for folder in output.path.parents if folder.exists())
    # A folder that cannot be written is refused later, as that.
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
        try:
            probe.seek(size)  # writes nothing, yet fails past the file system's limit
        except OSError:
            return False
    return True


def resolved(location: Location) -> str:
    """With links followed and a slash at its end, so that what lies within begins with it."""
    return f"{os.path.realpath(location.url) if location.is_local else location.url}/"
