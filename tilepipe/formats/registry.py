"""The writer for each format."""

from tilepipe.config import Output
from tilepipe.core.output_spec import OutputSpec
from tilepipe.formats.cog.sheets import cog_writer
from tilepipe.formats.pmtiles.writer import pmtiles_writer
from tilepipe.formats.pyramid import Pyramid
from tilepipe.formats.writer import Writer
from tilepipe.formats.zarr.writer import ZarrWriter
from tilepipe.io.location import Location

TILE_SIZE = 512


def make_writer(output: Output, spec: OutputSpec) -> Writer:
    location = Location.of(output.path, output.storage_options)
    if output.stored_format == "pmtiles":
        return pmtiles_writer(output, spec, location)
    pyramid = Pyramid.down_to_one_tile(spec.grid.window, TILE_SIZE, output.overviews)
    if output.stored_format == "zarr":
        return ZarrWriter(location, pyramid, spec, output.stored_compression)
    return cog_writer(output, spec, pyramid, location)
