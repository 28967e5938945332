"""The resampling methods, and the constants that every back end shares."""

from enum import IntEnum

import numpy as np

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
