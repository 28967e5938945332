"""The resampling methods, and the constants that every back end shares."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats

TIE = 2.0**-12  # source pixels; breaks ties for positions that fall on a pixel's edge
MAX_WIDTH = 2.0**16  # source pixels; near a pole, a filter's width is otherwise unbounded


class Method(IntEnum):
    NEAREST = 0
    BILINEAR = 1
    CUBIC = 2
    CUBICSPLINE = 3
    LANCZOS = 4
    AVERAGE = 5
    MIN = 6
    MAX = 7

    @property
    def is_box(self) -> bool:
        """Return whether the method reduces the pixels under an output pixel, without a filter."""
        return self >= Method.AVERAGE

    @property
    def tie_share(self) -> float:
        """Return the fraction of pixels that may differ between two correct results.

        They can differ because a position on a pixel's edge may round to either side.
        """
        return 0.01 if self.is_box or self is Method.NEAREST else 0.001

    @property
    def radius(self) -> float:
        """Return the filter's radius, in source pixels at a filter width of 1."""
        return RADII[self]


RADII = (0.0, 1.0, 2.0, 2.0, 3.0, 0.5, 0.5, 0.5)


def widening(method: Method, largest_scale: float) -> float:
    """Return the fraction, from 0 to 1, of the widening for downsampling that a filter gets.

    Bilinear and cubic filters are not widened until the scale is nearly 2.
    """
    if method in (Method.BILINEAR, Method.CUBIC):
        return min(max(20 * (largest_scale - 1.9), 0.0), 1.0)
    return 1.0


def filter_widths(scales: Floats, share: float) -> Floats:
    """Return the filter widths, in source pixels, for these scales.

    A scale near a whole number is eased to it. Only `share` of the width above 1 is applied.
    """
    whole = np.round(scales)
    rest = scales - whole
    eased = np.clip(whole + rest * np.clip(20 * np.abs(rest) - 1, 0, 1), 1, MAX_WIDTH)
    widths: Floats = 1 + (eased - 1) * share
    return widths


def filter_weights(method: Method, distances: Floats) -> Floats:
    t = np.abs(distances)
    if method is Method.BILINEAR:
        weights = 1 - t
    elif method is Method.CUBIC:
        weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, (0.5 - 0.5 * t) * (2 - t) ** 2)
    elif method is Method.CUBICSPLINE:
        weights = ((2 - t) ** 3 - 4 * np.maximum(1 - t, 0) ** 3) / 6
    else:
        # np.sinc is not quite zero at whole numbers, which would spoil a pure copy.
        weights = np.where(t % 1 == 0, t == 0, np.sinc(t) * np.sinc(t / 3))
    return np.where(t < method.radius, weights, 0.0)


class Taps(NamedTuple):
    """Taps are the source pixels that filters cover, with their weights.

    Each array is indexed [..., tap], and is padded to the widest filter.
    """

    pixels: Floats
    used: NDArray[np.bool_]
    weights: Floats


def taps(method: Method, centres: Floats, widths: Floats) -> Taps:
    """Find the source pixels that a filter at each centre covers, and their weights."""
    centres, widths = centres[..., None], widths[..., None]
    reach = method.radius * widths if method.radius else 0.5
    if method.is_box:
        first = np.floor(centres - reach + TIE)
        last = np.maximum(first, np.ceil(centres + reach - TIE) - 1)
    else:
        first = np.floor(centres - 0.5 + TIE - reach) + 1
        last = np.floor(centres - 0.5 + TIE + reach)
    index = first + np.arange((last - first).max() + 1)
    if method.is_box:
        overlaps = np.minimum(index + 1, centres + reach) - np.maximum(index, centres - reach)
        weights = np.maximum(overlaps, 1e-9)
    else:
        weights = filter_weights(method, (index + 0.5 - centres) / widths)
    return Taps(index, index <= last, np.where(index <= last, weights, 0))
