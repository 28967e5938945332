"""An output's levels, and the tree of nodes that makes them.

A node is a square at one level. It encodes that level and the next ones, for as long as it is made
of whole tiles, and hands what is left, its seed, to the nodes above it. Chunks are the leaves.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tilepipe.core.grid import Window

_NODE_SIZE = 2048  # above the chunks


class Node(NamedTuple):
    level: int
    square: Window

    def __str__(self) -> str:
        return f"{self.level}_{self.square.top}_{self.square.left}"


@dataclass(frozen=True, slots=True)
class Pyramid:
    extent: Window  # the target's pixels, from the corner that tiles are counted from
    tile_size: int
    depth: int  # levels, the full resolution among them

    @classmethod
    def down_to_one_tile(cls, extent: Window, overviews: bool, tile_size: int = 512) -> "Pyramid":
        tiles = max(extent.coarsened(tile_size).shape)
        return cls(extent, tile_size, 1 + overviews * (tiles - 1).bit_length())

    def pixels(self, level: int) -> Window:
        return self.extent.coarsened(1 << level)

    def tiles(self, level: int) -> Window:
        return self.pixels(level).coarsened(self.tile_size)

    def leaf(self, chunk: Window) -> Node:
        return Node(0, chunk.moved(self.extent.left, self.extent.top))

    def window(self, node: Node, level: int) -> Window:
        """A node's pixels at its own level or a coarser one."""
        return (node.square & self.pixels(node.level)).coarsened(1 << level - node.level)

    def parent_level(self, node: Node) -> int:
        """The first level that a node does not encode. `depth` if there is none."""
        if self.window(node, node.level) == self.pixels(node.level):
            return self.depth
        level = node.level + 1
        while all(edge % (self.tile_size << level - node.level) == 0 for edge in node.square):
            level += 1
        return min(level, self.depth)

    def parents(self, node: Node) -> list[Node]:
        level = self.parent_level(node)
        squares = self.window(node, level).squares(_NODE_SIZE) if level < self.depth else ()
        return [Node(level, square) for square in squares]
