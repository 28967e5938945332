"""A unit of work. It is apart from the planner, which workers would be slow to import."""

from dataclasses import dataclass

from tilepipe.core.grid import Window
from tilepipe.model.layer import Layer
from tilepipe.sources.raster import Raster


@dataclass(frozen=True, slots=True)
class Chunk:
    """A square of the target, with just the tiles that it may read."""

    square: Window  # may reach past the target's edge
    layers: tuple[Layer, ...]

    @property
    def rasters(self) -> list[Raster]:
        return [tile.raster for layer in self.layers for tile in layer.tiles]
