"""Send datum grid files once to each remote worker, including workers that join later."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from distributed import Client, Worker, WorkerPlugin

from tilepipe.io.location import Location
from tilepipe.model.datums import GridFile, store_grid_copy


class DatumGridPlugin(WorkerPlugin):
    """This plugin carries the contents of datum grid files, and saves a copy on each worker."""

    def __init__(self, grids: Collection[GridFile]) -> None:
        self._contents = {grid.digest: Location.of(grid.path).read() for grid in grids}

    def setup(self, worker: Worker) -> None:
        while self._contents:
            store_grid_copy(*self._contents.popitem())


@contextmanager
def sending_grids(client: Client, grids: Collection[GridFile], run: str) -> Iterator[None]:
    """Keep a `DatumGridPlugin` for these grids registered for the duration of a `with` block."""
    if not grids:
        yield
        return
    name = f"tilepipe-grids-{run}"
    client.register_plugin(DatumGridPlugin(grids), name=name)
    try:
        yield
    finally:
        if client.status == "running":  # otherwise the scheduler would keep the files for ever
            client.unregister_worker_plugin(name)
