"""Kernels for feathering, which fades a layer's edge into the layers beneath it."""

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights
from tilepipe.kernels.cpu.jit import kernel


@kernel
def feather_weights(
    valid: NDArray[np.bool_], inner: tuple[int, int, int, int], across: float, down: float
) -> Heights:
    """Return weights for the box `inner`, rising smoothly from 0 at voids to 1 far from them.

    They reach 1 at the feather's width, which is `across` pixels in x and `down` pixels in y.
    Nothing beyond the array counts as void.
    """
    left, top, right, bottom = inner
    rows, cols = valid.shape
    # Distances run to the void pixel's edge, and are squared, in feather widths.
    x_squares = (np.maximum(np.arange(int(across) + 2) - 0.5, 0) / across) ** 2
    y_squares = (np.maximum(np.arange(int(down) + 3) - 0.5, 0) / down) ** 2
    reach, far = x_squares.size - 1, y_squares.size - 1
    sideways = np.concatenate((x_squares[:0:-1], x_squares))

    rises = np.full((rows + 1, cols), far, np.int16)  # rows to the nearest void in the column
    for row in range(rows):
        for col in range(cols):
            rises[row, col] = min(rises[row - 1, col] + 1, far) if valid[row, col] else 0
    for row in range(rows - 1, -1, -1):
        for col in range(cols):
            rises[row, col] = min(rises[row, col], rises[row + 1, col] + 1)

    weights = np.empty((bottom - top, right - left), np.float32)
    nearest = np.empty(cols + 2 * reach)
    for row in range(top, bottom):
        nearest[:] = 1
        line = rises[row]
        for col in range(cols):
            if line[col] + line[max(col - 1, 0)] + line[min(col + 1, cols - 1)] == 0:
                nearest[col + reach] = 0  # its neighbours are void too, and nearer to other pixels
            elif line[col] < far:
                square, into = y_squares[line[col]], nearest[col : col + sideways.size]
                for at in range(into.size):
                    here = square + sideways[at]
                    into[at] = here if here < into[at] else into[at]
        for col in range(left, right):
            t = np.sqrt(nearest[col + reach])
            weights[row - top, col - left] = t * t * (3 - 2 * t)
    return weights


@kernel
def blend_under(heights: Heights, opacity: Heights, beneath: Heights, weights: Heights) -> None:
    """Blend the layer `beneath` under `heights`, updating `heights` and `opacity` in place.

    At each pixel the layer takes the fraction `weights` of the share that `opacity` leaves over.
    """
    for row in range(heights.shape[0]):
        for col in range(heights.shape[1]):
            z, before, weight = beneath[row, col], opacity[row, col], weights[row, col]
            if np.isnan(z) or before == 1:
                continue
            after = 1.0 if weight == 1 else before + (1.0 - before) * weight
            above = heights[row, col]
            heights[row, col] = z if np.isnan(above) else z + (above - z) * (before / after)
            opacity[row, col] = after
