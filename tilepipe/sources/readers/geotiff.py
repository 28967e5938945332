"""Read GeoTIFFs. A tiled one is read in place if its store supports range requests."""

from tilepipe.io.entries import has_ranges
from tilepipe.sources.header_reader import Header
from tilepipe.sources.readers.base import Reader


class GeoTiffReader(Reader):
    drivers = ("GTiff",)

    def needs_unpacking(self, header: Header) -> bool:
        is_tiled = header.dataset.block_shapes[0][1] < header.dataset.width
        return super().needs_unpacking(header) and not (is_tiled and has_ranges(header.files))
