"""Split a chunk that reads far more than it writes into parts, for several workers to warp.

Each part stages its raw heights. One more task then joins them, and encodes the chunk as usual.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilepipe.core.grid import BLOCK, Window
from tilepipe.model.layer import Layer
from tilepipe.model.plan import Chunk
from tilepipe.warp.resample import WINDOW_PIXELS

_MIN_SIDE = 16  # target pixels
_ALONE_PIXELS = 4 * BLOCK**2
_SUMMED = {"valid", "filled", "clamped", "steps", "holes", "shared_holes", "hole_pixels"}


def part_side(chunk: Chunk) -> int:
    """Return the side of a chunk's parts, which is its own unless it would read several windows."""
    side = chunk.square.width
    stored = sum(tile.window.pixels for layer in chunk.layers for tile in layer.tiles)
    density = max((layer.density for layer in chunk.layers), default=0)
    # Every part costs a copy of its heights, which is little only if they are few.
    if density >= 4 and min(stored, density * side**2) > WINDOW_PIXELS:
        while side > _MIN_SIDE and density * side**2 > WINDOW_PIXELS:
            side //= 2
    return side


def split(chunk: Chunk, target: Window, *, is_alone: bool = False) -> list[Chunk]:
    """Return a chunk's parts, row by row, or else only the chunk itself.

    A job's only chunk is split more readily, since all other cores would be idle.
    """
    side, pixels = part_side(chunk), (chunk.square & target).pixels
    if is_alone and pixels >= _ALONE_PIXELS and any(it.density >= 2 for it in chunk.layers):
        side = min(side, BLOCK)
    if side == chunk.square.width:
        return [chunk]
    squares = (chunk.square & target).squares(side)
    return [
        Chunk(square, tuple(_layers_of(chunk, square, is_first=not number)))
        for number, square in enumerate(squares)
    ]


def joined_stats(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the stats of a chunk, given those of its parts."""
    ends = [end for stats in parts for end in stats["range"] or ()]
    joined: dict[str, Any] = {"range": [min(ends), max(ends)] if ends else None}
    for stats in parts:
        for key in stats.keys() & _SUMMED:
            joined[key] = joined[key] + stats[key] if key in joined else stats[key]
    return joined


def _layers_of(chunk: Chunk, square: Window, *, is_first: bool) -> Iterator[Layer]:
    """Yield a chunk's layers with only the tiles that give a part the same pixels as the whole."""
    for layer in chunk.layers:
        area = square.grown(layer.margin)
        kept = {id(tile) for tile in layer.tiles if any(map(area.__and__, tile.reaches))}
        for block in area.squares(BLOCK):  # how a block is warped depends on which layers cover it
            covering = [id(it) for it in layer.tiles if any(map(block.__and__, it.footprints))]
            kept.update(covering[:1] if kept.isdisjoint(covering) else ())
        tiles = tuple(tile for tile in layer.tiles if id(tile) in kept)
        yield replace(layer, tiles=tiles, overlaps=layer.overlaps if is_first else ())
