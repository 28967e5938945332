"""Define `Backend`, which the CPU and OpenCL back ends implement, and the values that it takes.

Source positions are split into an int32 origin and a float32 offset, so that no kernel needs
float64 and none of its arithmetic depends on which window of the source it was handed.

A tap is a source pixel that a filter weighs. An output pixel's home pixel is the source pixel that
contains its centre. A void is a pixel with no data, and is NaN in every array of heights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Floats, Heights, Window
from tilepipe.core.methods import TIE, Method, taps
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.terrain import TerrainLaunch

EncodedTile = bytes | memoryview | None  # None stands for one that is wholly void

OFFSET_CELL = 32
FAR = 2**30  # an origin outside every source, for pixels that have no position


@dataclass(frozen=True, slots=True, eq=False)
class Mesh:
    """A mesh gives the source positions of a block of output pixels, bilinear in square cells.

    At (u, v) pixels from a cell's corner, x = origin + a + b u + c v + d u v, and y likewise.
    """

    shift: int  # a cell has 2 ** shift pixels a side
    origins: NDArray[np.int32]  # [cell row, cell column, x | y]
    terms: NDArray[np.float32]  # [cell row, cell column, x | y, a | b | c | d]
    margin: int = 0  # if known, how far from its cell's origin a pixel may read


class Axis(NamedTuple):
    """An axis gives the source positions and filter weights for a block's columns or its rows."""

    taps: NDArray[np.int32]  # [pixel, origin | first tap | tap count]
    places: NDArray[np.float32]  # [pixel, offset | width]
    weights: NDArray[np.float32]  # [pixel, tap], summing to 1; empty for nearest, min and max

    @classmethod
    def of(cls, method: Method, centres: Floats, widths: Floats) -> "Axis":
        """Compute the taps and weights for these filter centres and widths, in source pixels."""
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
    """Axes replace a mesh where source x depends only on the column, and y only on the row."""

    columns: Axis
    rows: Axis


class Offsets(NamedTuple):
    """Offsets are added to a block's heights, after those are multiplied by `gain`.

    Each cell of OFFSET_CELL pixels a side has its own square of nodes, row by row. They lie on
    every 2 ** shift pixels from its corner up to the next cell's, and are interpolated bilinearly.
    """

    cells: NDArray[np.int32]  # [cell row, cell column, first node | shift]
    nodes: NDArray[np.float32]
    gain: float


class Piece(NamedTuple):
    """A piece is a rectangle of output pixels to compute, with their source positions."""

    positions: Mesh | Axes
    block: Window  # what `positions` describes, in the output array
    part: Window  # the pixels of it that are wanted, in the output array
    offsets: Offsets | None = None  # to another vertical datum


class Sampling(NamedTuple):
    """A sampling is a resampling method, with its rule for a void home pixel.

    A job with several layers raises `seam_offset`, to close hairline gaps where two grids meet.
    """

    method: Method
    # If the home pixel is void, the one this many source pixels further in x and y replaces it.
    seam_offset: float = TIE


class Launch(NamedTuple):
    """A launch holds the arguments of one call to `Backend.warp`.

    `source` holds the pixels in `window` of a layer. Everything outside that window counts as void.
    """

    sampling: Sampling
    source: Heights
    window: Window
    pieces: Sequence[Piece]
    out: Heights
    is_wide: bool = False  # whether the layer shrinks so much that filters have dozens of taps


class Device(NamedTuple):
    name: str
    kind: Literal["opencl", "cpu"]


class Encoded(NamedTuple):
    """This holds the encoded tiles of a `Levels`, and its coarsest level, which is not tiled."""

    tiles: Sequence[EncodedTile]  # in `Levels.squares` order; None if all void
    coarsest: Heights


class Backend(Protocol):
    """A back end runs the kernels on one device."""

    @property
    def device(self) -> Device: ...

    def allocate(self, shape: tuple[int, int]) -> Heights:
        """Return an uninitialised array, in the memory that this back end copies fastest.

        The other methods accept ordinary arrays too.
        """

    def encode(self, levels: Levels, nodata: float) -> Encoded | None:
        """Compute the overviews, and encode the tiles as for a float32 DEFLATE COG.

        Return None to leave that work to the caller.
        """

    def terrain(self, launch: TerrainLaunch) -> None:
        """Fill the launch's `out` with the hillshade, slope or aspect of its heights."""

    def warp(self, launch: Launch) -> None:
        """Resample each of the launch's pieces into its `out`, leaving other pixels unchanged."""
