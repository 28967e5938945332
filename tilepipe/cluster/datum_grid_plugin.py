"""Send grid files to remote workers: once to each, and also to those that join later."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from distributed import Client, Worker, WorkerPlugin

from tilepipe.io.location import Location
from tilepipe.model.datums import GridFile, keep_copy


class DatumGridPlugin(WorkerPlugin):
    def __init__(self, grids: Collection[GridFile]) -> None:
        self._contents = {grid.digest: Location.of(grid.path).read() for grid in grids}

    def setup(self, worker: Worker) -> None:
        while self._contents:
            keep_copy(*self._contents.popitem())


@contextmanager
def sending_grids(client: Client, grids: Collection[GridFile], run: str) -> Iterator[None]:
    if not grids:
        yield
        return
    name = f"tilepipe-grids-{run}"
    client.register_plugin(DatumGridPlugin(grids), name=name)
    try:
        yield
    finally:
        if client.status == "running":  # or the scheduler would hold the files for good
            client.unregister_worker_plugin(name)
