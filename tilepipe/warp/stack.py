"""Composite warped layers from the top down, blending those that are feathered."""

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights, Window
from tilepipe.model.layer import Feather


class Stack:
    """A stack composites one chunk's layers, each one added beneath those before it.

    A layer that is void at a pixel changes no bit of it, so the result is the same whether or not
    the chunk lists that layer.
    """

    def __init__(self, chunk: Window) -> None:
        self.heights: Heights | None = None
        self._chunk = chunk
        self._opacity: Heights | None = None  # None until a feathered layer is added
        self._feathered: dict[Feather, NDArray[np.bool_]] = {}  # valid masks, by feather width

    def is_exposed(self, block: Window) -> bool:
        """Return whether a further layer could be visible anywhere in `block`."""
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
        """Add a layer that fades out towards its voids.

        `valid` is the layer's mask over `around`, which is the chunk plus the feather's margin.
        """
        from tilepipe.kernels.cpu.feather import feather_weights  # numba is slow to import

        inner = self._chunk.relative_to(around)
        opacity = self._blend(warped, feather_weights(valid, inner[:], *feather))
        # Adjoining layers with one feather width, as across UTM zones, do not fade at their join.
        if feather in self._feathered:
            valid = valid | self._feathered[feather]
            np.maximum(opacity, feather_weights(valid, inner[:], *feather), out=opacity)
        self._feathered[feather] = valid

    def _blend(self, warped: Heights, weights: Heights | np.float32) -> Heights:
        """Blend a layer beneath the stack with the given weights, and return the new opacity."""
        from tilepipe.kernels.cpu.feather import blend_under

        if self.heights is None:
            self.heights = np.full(self._chunk.shape, np.nan, np.float32)
        if self._opacity is None:
            self._opacity = (~np.isnan(self.heights)).astype(np.float32)
        blend_under(self.heights, self._opacity, warped, np.broadcast_to(weights, warped.shape))
        return self._opacity
