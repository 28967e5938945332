"""Lay warped layers under one another, blending those that are feathered."""

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights, Window
from tilepipe.model.layer import Feather


class Stack:
    """One chunk's. A layer that is void at a pixel changes no bit there, listed or not."""

    def __init__(self, chunk: Window) -> None:
        self.heights: Heights | None = None
        self._chunk = chunk
        self._opacity: Heights | None = None  # until a feather, 1 wherever there is a height
        self._feathered: dict[Feather, NDArray[np.bool_]] = {}  # where such layers are valid

    def shows_through(self, block: Window) -> bool:
        place = block.slices(self._chunk)
        if self._opacity is not None:
            return bool((self._opacity[place] < 1).any())
        return self.heights is None or bool(np.isnan(self.heights[place]).any())

    def add(self, warped: Heights) -> None:
        if self._opacity is not None:
            self._blend(warped, np.float32(1))
        elif self.heights is None:
            self.heights = warped
        else:
            np.copyto(self.heights, warped, where=np.isnan(self.heights))

    def add_feathered(
        self, warped: Heights, feather: Feather, valid: NDArray[np.bool_], around: Window
    ) -> None:
        """`valid` covers `around`: the chunk, and the feather's reach beyond it."""
        from tilepipe.kernels.cpu.feather import fade  # numba, which planning should not wait for

        inner = self._chunk.relative_to(around)
        opacity = self._blend(warped, fade(valid, inner[:], *feather))
        # Surveys that meet, as across UTM zones, fade out as one and not along their join.
        if feather in self._feathered:
            valid = valid | self._feathered[feather]
            np.maximum(opacity, fade(valid, inner[:], *feather), out=opacity)
        self._feathered[feather] = valid

    def _blend(self, warped: Heights, weights: Heights | np.float32) -> Heights:
        from tilepipe.kernels.cpu.feather import blend_under

        if self.heights is None:
            self.heights = np.full(self._chunk.shape, np.nan, np.float32)
        if self._opacity is None:
            self._opacity = (~np.isnan(self.heights)).astype(np.float32)
        blend_under(self.heights, self._opacity, warped, np.broadcast_to(weights, warped.shape))
        return self._opacity
