"""The registry of output formats. Each line stands for the package of that name in `formats/`.

It is here, and holds only what a config must know, so that reading a config loads no encoder.
"""

from typing import NamedTuple


class FormatInfo(NamedTuple):
    suffixes: tuple[str, ...]
    compressions: tuple[str, ...]  # the first is the default
    is_web_tiles: bool = False  # if so, the target is whole tiles of a web map's zoom


FORMATS = {
    "cog": FormatInfo((".tif", ".tiff"), ("deflate", "zstd", "lzw", "none")),
    "zarr": FormatInfo((".zarr",), ("zstd", "none")),
    "pmtiles": FormatInfo((".pmtiles",), ("none",), is_web_tiles=True),
}
