"""Tell a job's earlier outputs from the sources that they lie among."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tilepipe.commit.destination_checks import being_published
from tilepipe.config import Output
from tilepipe.formats.cog import vrt
from tilepipe.formats.cog.reader import STAMP_REACH, Stamp
from tilepipe.formats.pmtiles.archive import Archive, BadArchive
from tilepipe.io.location import Location
from tilepipe.io.store import Stat

_ZARR_FILE = re.compile(r"(^|/)(zarr\.json|c(/\d+)*)$")


def previous_output_files(
    outputs: Sequence[Output], source: Location, files: Mapping[Location, Stat]
) -> set[Location]:
    """Those of a source's `files` that tilepipe wrote at one of these outputs' paths.

    Any other file there stays a source, and so refuses the job. So does all that a source names
    by the output's own path.
    """
    paths = {file: file.resolved() for file in files} if outputs else {}
    own: set[Location] = set()
    for output in (Location.of(each.path, each.storage_options) for each in outputs):
        root = output.resolved()
        inside = [file for file, path in paths.items() if path.startswith(root)]
        if inside and not source.resolved().startswith(root):
            written = _written(output)
            # By content too: two stores may have one address.
            own.update(it for it in inside if written.get(paths[it][len(root) : -1]) == files[it])
    return own


def _written(output: Location) -> dict[str, Stat]:
    """By path below the output's, which is empty for a single file."""
    if stat := output.stat():
        return {"": stat} if stat.size and _is_stamped(output, stat.size) else {}
    files, names = output.files(), being_published(output)
    if "mosaic.vrt" in files:
        fingerprint, sheets = vrt.contents((output / "mosaic.vrt").read())
        names.update(["mosaic.vrt", *sheets] if fingerprint else ())
    if "zarr.json" in files:
        with suppress(ValueError, KeyError, TypeError):  # another program's
            if "tilepipe" in json.loads((output / "zarr.json").read())["attributes"]:
                names.update(filter(_ZARR_FILE.search, files))
    return {name: files[name] for name in names & files.keys()}


def _is_stamped(file: Location, size: int) -> bool:
    if stamp := Stamp.find(file.read(0, min(size, STAMP_REACH))):
        return stamp.size == size  # GDAL copies the stamp into what it makes of a file
    try:
        return "tilepipe" in Archive(file).metadata
    except BadArchive:
        return False
