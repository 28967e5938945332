"""Tell a job's earlier outputs from the sources that they lie among."""

from collections.abc import Mapping, Sequence

from tilepipe.commit.destination_checks import being_published
from tilepipe.config import Output
from tilepipe.formats.registry import all_formats
from tilepipe.io.location import Location
from tilepipe.io.store import Stat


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
    files = {"": stat} if (stat := output.stat()) else output.files()
    names = set() if stat else being_published(output)
    for each in all_formats().values():
        names.update(each.stamped_files(output, files))
    return {name: files[name] for name in names & files.keys()}
