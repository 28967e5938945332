"""Unpack a whole raster into scratch, with its sidecars."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tilepipe.io.entries import unchanged
from tilepipe.io.extract import extract, relative_names
from tilepipe.io.scratch import Scratch
from tilepipe.sources.partial_read import allows_partial, latest_attempt, unpack_attempt
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers import reader_for_driver


@contextmanager
def on_disk(raster: Raster, scratch: Scratch) -> Iterator[Path]:
    """Yield the path of a raster's main file in scratch, unpacking it first if necessary.

    The sidecars that it needs are beside it, and all CRCs have been checked.
    """
    names = relative_names(raster.files)
    main, reader = next(iter(names)), reader_for_driver(raster.driver)

    def fill(folder: Path) -> None:
        attempt = unpack_attempt(raster, scratch) if allows_partial(raster) else nullcontext()
        with unchanged(lambda: raster.files), attempt as progress:
            for name, entry in names.items():
                if name != main and reader.needs_sidecar(name):
                    extract(entry, folder / name, scratch)
            reader.extract(names[main], folder / main, scratch, progress)
        reader.decode(raster, folder / main)

    with scratch.holding(raster.key, raster.size, fill) as folder:
        yield folder / main


def unpack(raster: Raster, scratch: Scratch) -> str:
    """Unpack a raster into scratch ahead of the tasks that read it.

    Return the name of the attempt that succeeded, or "" if the raster allows no partial reads.
    """
    with on_disk(raster, scratch):
        return latest_attempt(raster, scratch).name
