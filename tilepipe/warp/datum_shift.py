"""Convert warped heights to another vertical datum.

The offsets come from PROJ at a regular grid of nodes in each block, and are interpolated between
them. Where that would be too inaccurate, PROJ is called for each pixel.
"""

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats, Heights, Window, to_world
from tilepipe.errors import TilepipeError
from tilepipe.model.datums import DatumShift, transformer
from tilepipe.model.projection import Projection

_STEPS = 32, 8  # pixels between nodes
_TOLERANCE = 0.004  # metres


def shift_heights(
    shift: DatumShift, heights: Heights, block: Window, projection: Projection, name: str
) -> None:
    """Apply a datum shift to the `heights` of one whole block, in place."""
    valid = ~np.isnan(heights)
    if not valid.any():
        return
    offsets, inexact = _interpolated(shift, block, projection)
    if (inexact := inexact & valid).any():
        rows, cols = (np.argwhere(inexact) + np.array([block.top, block.left])).astype(float).T
        offsets[inexact] = _exact_offsets(shift, projection, cols, rows)
    if np.isinf(offsets).any():
        raise TilepipeError(
            f"{name} has heights where {' and '.join(grid.name for grid in shift.grids)} has "
            "no values, so they cannot be converted. Narrow `target.bounds`, or list a whole "
            "grid that covers them in `target.grids`."
        )
    if shift.gain != 1:
        heights *= np.float32(shift.gain)
    heights += (offsets / shift.height_unit).astype(np.float32)


def _interpolated(
    shift: DatumShift, block: Window, projection: Projection
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return a block's interpolated offsets, and a mask of those that may exceed the tolerance."""
    for step in _STEPS:
        # An extra node on each side gives second differences for the outermost cells.
        u, v = (step * np.arange(-1.0, n // step + 3) for n in (block.width, block.height))
        nodes = _exact_offsets(shift, projection, *np.meshgrid(block.left + u, block.top + v))
        nodes[np.isinf(nodes)] = np.nan
        # At a crease in PROJ's surface, interpolation errs by up to half the second difference.
        bends = np.diff(nodes[1:-1], 2, axis=1), np.diff(nodes[:, 1:-1], 2, axis=0)
        inexact = ~((_worst_corner(bends[0]) + _worst_corner(bends[1])) / 2 <= _TOLERANCE)
        if not inexact.any():
            break
    across = _upsample_rows(nodes[1:-1, 1:-1].T, step)
    pixels = block.slices(block)
    return _upsample_rows(across.T, step)[pixels], inexact.repeat(step, 0).repeat(step, 1)[pixels]


def _exact_offsets(shift: DatumShift, projection: Projection, cols: Floats, rows: Floats) -> Floats:
    """Return PROJ's exact offsets, in metres, at the centres of target pixels.

    An offset is NaN where the pixel has no source position, and infinite beyond the datum grids.
    """
    x, y = to_world(projection.source, *projection.to_source(cols + 0.5, rows + 0.5))
    z = transformer(shift.pipeline, shift.grids).transform(x, y, np.zeros_like(x))[2]
    offsets = np.where(np.isfinite(z), z * shift.pipeline_unit, np.inf)
    return np.where(np.isnan(x), np.nan, offsets)


def _worst_corner(nodes: Floats) -> Floats:
    """Return the greatest magnitude among the four corners of each cell."""
    rows = np.maximum(np.abs(nodes[:-1]), np.abs(nodes[1:]))
    return np.maximum(rows[:, :-1], rows[:, 1:])


def _upsample_rows(nodes: Floats, step: int) -> Floats:
    """Interpolate linearly between the rows of `nodes`, giving `step` rows for each interval."""
    shares = (np.arange(step) / step)[:, None]
    rows: Floats = nodes[:-1, None] + shares * np.diff(nodes, axis=0)[:, None]
    return rows.reshape(-1, nodes.shape[1])
