"""Read Esri's binary grid, which is a folder of .adf files."""

from contextlib import AbstractContextManager

from tilepipe.io.entries import Entry
from tilepipe.io.streams import damaged
from tilepipe.sources.header_reader import Header, HeaderReader, Siblings, with_ending
from tilepipe.sources.readers.base import Reader


class ArcGridReader(Reader):
    def claims(self, entry: Entry, headers: HeaderReader) -> bool:
        return entry.path.lower().endswith(".adf")

    def open_header(
        self, entry: Entry, headers: HeaderReader, siblings: Siblings, variable: str
    ) -> AbstractContextManager[Header]:
        files = headers.with_sidecars(entry, siblings)
        for name in ("hdr.adf", "w001001.adf", "w001001x.adf"):
            if not with_ending(files, name):
                raise damaged(entry, f"{name} is missing from its folder")
        return headers.opened(files)
