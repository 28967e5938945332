"""On a worker: turn one node's heights into a staged part."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from isal import isal_zlib

from tilepipe.commit.staging import Part, Seed, Staging
from tilepipe.core.grid import Heights, Window, void
from tilepipe.core.output_spec import Surface
from tilepipe.core.stages import stage
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import TIFF_DEFLATE, TILE, Span, Writer
from tilepipe.kernels.interface import Backend, Encoded
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.pixels import cut_tile
from tilepipe.kernels.quantize import settle

_OVERVIEW_THREADS = 4  # the last ones are made while all else waits


def stage_node(
    writer: Writer,
    surface: Surface,
    node: Node,
    heights: Heights,
    blob: str,
    backend: Backend | None = None,
) -> Part:
    """`heights` are settled, and fill the node's window. A chunk comes with its `backend`."""
    pyramid, size = writer.pyramid, writer.pyramid.tile_size
    seed_level = pyramid.seed_level(node)
    levels = Levels(heights, pyramid.window(node, node.level), seed_level - node.level)
    encoded: list[bytes | memoryview] = []
    rows, end, seed = [], 0, None

    with stage("encode"):
        tiles, halved = _encode(levels, writer, surface, backend)
        for (level, square), data in zip(levels.squares(size), tiles, strict=True):
            if data:
                encoded.append(data)
                place = node.level + level, square.top // size, square.left // size
                rows.append((*place, end, len(data), isal_zlib.crc32(data)))
                end += len(data)
        if rows and seed_level < pyramid.depth:
            encoded.append(raw := halved.tobytes())
            span = Span(blob, end, len(raw), isal_zlib.crc32(raw))
            seed = Seed(pyramid.window(node, seed_level), span)

    if encoded:
        with stage("write"):
            (Staging.beside(writer.location).blobs / blob).write(*encoded)
    return Part(blob, np.array(rows, TILE), seed)


def gather_seeds(writer: Writer, node: Node, seeds: Sequence[Seed]) -> Heights:
    """A node's heights, from the nodes below it."""
    window = writer.pyramid.window(node, node.level)
    heights = void(window.shape)
    with stage("read"):
        contents = Staging.beside(writer.location).read([seed.span for seed in seeds])
        for seed, data in zip(seeds, contents, strict=True):
            shared = seed.window & window
            grown = np.frombuffer(data, np.float32).reshape(seed.window.shape)
            heights[shared.slices(window)] = grown[shared.slices(seed.window)]
    return heights


def _encode(levels: Levels, writer: Writer, surface: Surface, backend: Backend | None) -> Encoded:
    size = writer.pyramid.tile_size
    encoder = backend.encoder() if backend and writer.codec == TIFF_DEFLATE else None
    if encoder and encoder.side == size:
        return encoder.encode(levels, surface.nodata)
    arrays = list(levels.arrays(partial(settle, surface)))

    def encoded(place: tuple[int, Window]) -> bytes | None:
        level, square = place
        tile, any_valid = cut_tile(arrays[level], *square.relative_to(levels.at(level))[:2], size)
        return writer.encode(tile) if any_valid else None

    with ThreadPoolExecutor(_OVERVIEW_THREADS) as pool:
        tiles = list((map if backend else pool.map)(encoded, levels.squares(size)))
    return Encoded(tiles, arrays[-1])
