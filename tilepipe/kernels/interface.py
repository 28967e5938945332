"""What a back end is given, and what it must do.

Source positions are split into an int32 origin and a float32 offset, so that no kernel needs
float64 and none of its arithmetic depends on which window of the source it was handed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats, Heights, Window
from tilepipe.core.methods import TIE, Method, taps
from tilepipe.kernels.levels import Levels

FAR = 2**30  # an origin outside every source, for pixels that have no position


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    """Source positions over a block, bilinear in square cells.

    At (u, v) pixels from a cell's corner, x = origin + a + b u + c v + d u v, and y likewise.
    """

    shift: int  # a cell has 2 ** shift pixels a side
    origins: NDArray[np.int32]  # [cell row, cell column, x | y]
    terms: NDArray[np.float32]  # [cell row, cell column, x | y, a | b | c | d]
    margin: int = 0  # if known, how far from its cell's origin a pixel may read


class Axis(NamedTuple):
    """Source positions along one side of a block, with their weights worked out."""

    taps: NDArray[np.int32]  # [pixel, origin | first tap | tap count]
    places: NDArray[np.float32]  # [pixel, offset | width]
    weights: NDArray[np.float32]  # [pixel, tap], summing to 1; no taps for methods that pick

    @classmethod
    def of(cls, method: Method, centres: Floats, widths: Floats) -> "Axis":
        index, used, weights = taps(method, centres, widths)
        picks = method in (Method.NEAREST, Method.MIN, Method.MAX)
        weights = weights[:, :0] if picks else weights / weights.sum(axis=1, keepdims=True)
        origins = np.floor(centres)
        return cls(
            np.stack([origins, index[:, 0], used.sum(axis=1)], axis=1).astype(np.int32),
            np.stack([centres - origins, widths], axis=1).astype(np.float32),
            weights.astype(np.float32),
        )


@dataclass(frozen=True, slots=True, eq=False)
class Axes:
    """The separable case: x depends on the column alone, and y on the row alone."""

    columns: Axis
    rows: Axis


class Piece(NamedTuple):
    """Output pixels to compute."""

    positions: Mesh | Axes
    block: Window  # what `positions` describes, in the output array
    part: Window  # the pixels of it that are wanted, in the output array


class Sampling(NamedTuple):
    method: Method
    # Where the home pixel is void, the one this much further on stands in.
    second_chance: float = TIE


class Launch(NamedTuple):
    """One call of a warp kernel. `source` holds `window` of a layer, and beyond it all is void."""

    sampling: Sampling
    source: Heights
    window: Window
    pieces: Sequence[Piece]
    out: Heights


class Device(NamedTuple):
    name: str
    kind: Literal["opencl", "cpu"]


class Encoded(NamedTuple):
    tiles: Sequence[bytes | memoryview | None]  # as `Levels.squares`; None if wholly void
    coarsest: Heights


class Backend(Protocol):
    @property
    def device(self) -> Device: ...

    def allocate(self, shape: tuple[int, int]) -> Heights:
        """Uninitialised, in the memory that this back end copies fastest. Any other works too."""

    def encode(self, levels: Levels, nodata: float) -> Encoded | None:
        """Make overviews, and a float32 DEFLATE COG's tiles. Return None to leave it to the CPU."""

    def warp(self, launch: Launch) -> None:
        """Write each of the launch's pieces into its `out`, and nothing else."""
