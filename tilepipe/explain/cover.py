"""Where in the target a tile truly lies. Its footprints are only boxes around that."""

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats
from tilepipe.model.layer import Layer, PlacedRaster
from tilepipe.model.projection import wrapped


def lies_under(layer: Layer, tile: PlacedRaster, u: Floats, v: Floats) -> NDArray[np.bool_]:
    """Point by point: an outline would tear at a pole or the date line."""
    left, top, right, bottom = tile.window
    x, y = layer.projection.to_source(u, v)
    x = wrapped(x, layer.projection.source_period, near=(left + right) / 2)
    return (x >= left) & (x < right) & (y >= top) & (y < bottom)


def pixels_over(layer: Layer, tile: PlacedRaster) -> float:
    """Of the target, from a sample of each footprint."""
    across, down = (np.mgrid[:16, :16] + 0.5) / 16
    total = 0.0
    for box in tile.footprints:
        u, v = box.left + across * box.width, box.top + down * box.height
        total += box.pixels * float(lies_under(layer, tile, u, v).mean())
    return total
