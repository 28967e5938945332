"""Run jobs: by the command, in this process, or without a cluster at all."""

import json
import subprocess
import sys
from tempfile import NamedTemporaryFile

from tests.support.forks import forked
from tilepipe.config import parse_config
from tilepipe.core.grid import void
from tilepipe.execution.prepare import plan_job
from tilepipe.execution.progress import Progress
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.cpu.backend import CpuBackend
from tilepipe.runner import run_job
from tilepipe.sources.read import WindowReader
from tilepipe.verify.job import verify_job
from tilepipe.warp.chunk import warp_chunk

TILEPIPE = [sys.executable, "-m", "tilepipe"]


def job(sources, outputs="out.tif", run=None, **target):
    """A config as plain data, for one CPU worker in this process unless it says otherwise."""
    run = {"device": "cpu", "workers": 1} | (run or {})
    config = {"sources": sources, "target": {"crs": 3857} | target, "outputs": outputs, "run": run}
    return json.loads(json.dumps(config, default=str))


def write_config(folder, config):
    (path := folder / "config.yaml").write_text(json.dumps(config, indent=2))
    return path


def command(*words, cwd=".", **options):
    """It runs in a fork. Given `env` or another option of `subprocess.run`, Python starts anew."""
    if options:
        words = [*TILEPIPE, *map(str, words)]
        return subprocess.run(
            words, capture_output=True, text=True, timeout=240, cwd=cwd, **options
        )
    with (
        NamedTemporaryFile("r") as stdout,
        NamedTemporaryFile("r") as stderr,
        forked(words, stdout.name, stderr.name, cwd) as process,
    ):
        process.join(240)
        assert not process.is_alive(), f"{words} did not end"
        return subprocess.CompletedProcess(words, process.exitcode, stdout.read(), stderr.read())


def run(folder, config, overwrite=False, progress=None, *, on_dask=False, update=False):
    """Run a whole job and return its report. A job for one CPU worker starts no cluster."""
    config = parse_config(config, folder)
    if config.run.workers == 1 and not on_dask:
        config = config.model_copy(update={"run": config.run.model_copy(update={"workers": None})})
    return run_job(config, overwrite=overwrite, update=update, progress=progress or Progress())


def faults(folder, config):
    """What `verify --all` finds wrong with a job's outputs."""
    result = verify_job(parse_config(config, folder), everything=True, progress=Progress())
    return [fault for output in result.outputs for fault in output.faults]


def plan(config):
    with Scratch.temporary() as scratch:
        return plan_job(parse_config(config), scratch)


def warp(config, backend=None):
    """The heights and the grid that a job would write."""
    with Scratch.temporary() as scratch:
        planned = plan_job(parse_config(config), scratch)
        whole, read = planned.spec.grid.window, WindowReader(scratch).read
        heights = void(whole.shape)
        for chunk in planned.chunks:
            surface, _ = warp_chunk(
                planned.warp_spec, chunk.square, chunk.layers, backend or CpuBackend(), read
            )
            [heights[surface.window.slices(whole)]] = surface.pixels([planned.spec], CpuBackend())
    return heights, planned.spec.grid


class Script(Progress):
    """Acts when the run warns, and after each chunk."""

    def __init__(self, warned=lambda text: None, advanced=lambda done: None):
        self.warn, self._advanced, self._done = warned, advanced, 0

    def advance(self, pixels):
        self._done += 1
        self._advanced(self._done)


def scripted(folder, config, **script):
    return run(folder, config, progress=Script(**script))
