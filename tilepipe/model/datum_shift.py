"""The change of vertical datum that the heights of a layer need."""

from typing import NamedTuple

from tilepipe.model.grid_files import GridFile


class DatumShift(NamedTuple):
    """A height becomes `gain` times itself, plus what the pipeline makes of zero at its place."""

    pipeline: str  # from the layer's CRS
    grids: tuple[GridFile, ...]
    gain: float
    pipeline_unit: float  # both in metres
    height_unit: float

    def signature(self) -> list[object]:
        return [self.pipeline, [grid.digest for grid in self.grids], *self[2:]]
