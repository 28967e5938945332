"""Unpack a job's first sources while its cluster starts, for workers that share the scratch.

With enough cores this is done in a subprocess that runs this module, because so many threads would
compete with the client's imports for the GIL. The subprocess starts before the job is planned, so
this module imports little.

Errors are ignored here. The worker that needs the source gets the same error, and reports it.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from tilepipe.core import process_setup
from tilepipe.core.process_setup import usable_cores

if TYPE_CHECKING:
    from tilepipe.config import Run
    from tilepipe.io.scratch import Scratch
    from tilepipe.sources.raster import Raster

_MIN_SUBPROCESS_THREADS = 7
_THREAD_BYTES = 256 << 20  # of a memory limit; a thread uses about a quarter
_MIN_CORES, _MAX_CORES = 3, 8  # per archive member: fewer gain nothing, more wait on writes


class Prefetcher:
    """A prefetcher unpacks sources in the background, in threads or in a subprocess."""

    def __init__(self, run: Run) -> None:
        """Choose a thread count within the limits that `run` sets, and start any subprocess."""
        each = [run.threads, run.memory_limit and run.memory_limit // _THREAD_BYTES]
        limits = [limit * (run.workers or 1) for limit in each if limit is not None]
        self.threads = max(min([usable_cores() - 1, *limits]), 1)
        self._process: subprocess.Popen[bytes] | None = None
        if self.threads >= _MIN_SUBPROCESS_THREADS:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                env=process_setup.child_environment(),
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )

    def unpack(self, rasters: Sequence[Raster], scratch: Scratch) -> None:
        """Start unpacking the rasters into `scratch`, and return without waiting."""
        from tilepipe.io import location

        if not rasters:
            self.close()
        elif self._process and self._process.stdin:
            arguments = rasters, scratch.parent, scratch.run, self.threads, location.keyring
            with suppress(BrokenPipeError):
                pickle.dump(arguments, self._process.stdin)
                self._process.stdin.flush()
        else:
            _unpack_all(rasters, scratch, 1).shutdown(wait=False)  # Ctrl-C must not wait

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _unpack_all(rasters: Sequence[Raster], scratch: Scratch, cores: int) -> ThreadPoolExecutor:
    from tilepipe.sources.unpack import unpack

    share = min(cores // len(rasters), _MAX_CORES)
    pool = ThreadPoolExecutor(len(rasters), "unpack")
    for raster in rasters:
        pool.submit(unpack, raster, scratch, share if share >= _MIN_CORES else 1)
    return pool


def _main() -> None:
    process_setup.tune_interpreter()

    import tilepipe.sources.unpack  # while the parent plans
    from tilepipe.io.scratch import Scratch

    with suppress(Exception):
        rasters, parent, run, cores, keyring = pickle.load(sys.stdin.buffer)
        process_setup.exit_with_parent()
        tilepipe.io.location.keyring.update(keyring)
        _unpack_all(rasters, Scratch(parent, run), cores).shutdown()
    os._exit(0)


if __name__ == "__main__":
    _main()
