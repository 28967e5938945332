"""A coordinate operation that the planner has chosen for a layer."""

from typing import NamedTuple

from tilepipe.model.grid_files import GridFile


class Operation(NamedTuple):
    pipeline: str  # easting first; empty if there is nothing to do
    name: str
    accuracy: float | None  # metres
    grids: tuple[GridFile, ...] = ()

    @property
    def is_ballpark(self) -> bool:
        return "ballpark" in self.name.lower()
