"""The resampling methods, and the constants that every back end shares."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats

TIE = 2.0**-12  # source pixels; settles positions that fall on an edge
MAX_WIDTH = 2.0**16  # source pixels; a pole would ask for a filter of any width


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
        """Whether it takes the pixels under the output pixel, rather than filtering."""
        return self >= Method.AVERAGE

    @property
    def tie_share(self) -> float:
        """This share of pixels may differ, since a position on an edge can fall either way."""
        return 0.01 if self.is_box or self is Method.NEAREST else 0.001

    @property
    def radius(self) -> float:
        """How far it reaches, in widths."""
        return RADII[self]


RADII = (0.0, 1.0, 2.0, 2.0, 3.0, 0.5, 0.5, 0.5)


def widening(method: Method, largest_scale: float) -> float:
    """How much of its widening a filter gets: bilinear and cubic have none until nearly 2."""
    if method in (Method.BILINEAR, Method.CUBIC):
        return min(max(20 * (largest_scale - 1.9), 0.0), 1.0)
    return 1.0


def filter_widths(scales: Floats, share: float) -> Floats:
    """Scales, eased to a nearby whole number and given their `share` of widening."""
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
    """Each array is indexed [..., tap], and is padded to the widest filter."""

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
