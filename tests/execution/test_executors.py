"""A job comes out the same on either executor."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.jobs import run
from tests.support.kills import Disk, strip_job, visible, write_strip
from tilepipe.config.formats import FORMATS


def loaded_by(script):
    script += "; import sys; print(*sys.modules)"
    root = Path(__file__).parents[2]
    return set(subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).split())


def test_both_executors_write_the_same_bytes(tmp_path):
    sources, reports = write_strip(tmp_path / "in", 2), []
    for folder in ("threads", "dask"):
        config = strip_job(sources, [f"{folder}/a.tif", f"{folder}/a.zarr"])
        reports.append(run(tmp_path, config, on_dask=folder == "dask"))
    assert visible(Disk(tmp_path / "threads")) == visible(Disk(tmp_path / "dask")) != {}
    for field in ("chunks", "devices", "height_range", "warnings"):
        assert reports[0][field] == reports[1][field]


@pytest.mark.slow
def test_a_job_in_this_process_loads_no_dask(tmp_path):
    config = strip_job(write_strip(tmp_path, 1), tmp_path / "a.tif")
    loaded = loaded_by(f"from tests.support.jobs import run; run(None, {config})")
    assert (tmp_path / "a.tif").exists()
    assert not loaded & {"dask", "distributed"}


@pytest.mark.slow
def test_a_worker_loads_neither_the_config_nor_the_planner():
    writers = ", ".join(f"tilepipe.formats.{name}.writer" for name in FORMATS)
    loaded = loaded_by(f"import tilepipe.cluster.tasks, {writers}")
    assert "tilepipe.warp.chunk" in loaded
    assert not loaded & {"pydantic", "tilepipe.config", "tilepipe.planning", "numba"}
