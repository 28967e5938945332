"""A chunk that reads far more than it writes is shared out, and that changes no bit."""

import numpy as np
import pytest

from tests.support.jobs import job, plan, run, warp
from tests.support.rasters import (
    assert_same_bits,
    hills,
    north_up,
    open_zarr,
    read_tiff,
    write_raster,
)
from tilepipe.execution import job_loop, parts
from tilepipe.execution.parts import joined_stats as joined


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """Two tiles with a gap and voids, feathered into a coarser layer. Parts are made small."""
    monkeypatch.setattr(parts, "WINDOW_PIXELS", 200_000)
    ground = hills(900, 1500)
    ground[300:420, 200:700] = np.nan
    for name, left in (("west", 0), ("east", 800)):
        place = north_up(10 + left / 3600, 47, 1 / 3600)
        write_raster(tmp_path / f"in/{name}.tif", ground[:, left : left + 700], place)
    beneath = write_raster(tmp_path / "beneath.tif", hills(200, 200, 1), north_up(10.1, 47.1, 1e-3))
    return [{"path": tmp_path / "in", "feather": 600}, beneath]


@pytest.mark.parametrize("resampling", ["average", "lanczos", "max"])
def test_parts_give_the_heights_of_the_whole_chunk(tmp_path, sources, resampling):
    config = job(sources, ["a.tif", "a.zarr"], crs=32632, resolution=150, resampling=resampling)
    planned = plan(config)
    (chunk,) = planned.chunks
    assert len(parts.split(chunk, planned.spec.grid.window)) > 4

    report, (whole, _) = run(tmp_path, config), warp(config)
    assert_same_bits(read_tiff(tmp_path / "a.tif"), whole)
    assert_same_bits(open_zarr(tmp_path / "a.zarr").values, whole)
    assert report["chunks"]["computed"] == 1
    assert report["height_range"] == pytest.approx([np.nanmin(whole), np.nanmax(whole)])


def test_a_jobs_only_chunk_is_split_even_if_it_reads_one_window(tmp_path, monkeypatch):
    source = write_raster(tmp_path / "in.tif", hills(2000, 2400), north_up(10, 47, 1 / 3600))
    config, counts = job(source, "a.tif", crs=32632, resolution=50, resampling="cubic"), []
    monkeypatch.setattr(job_loop, "joined_stats", lambda it: counts.append(len(it)) or joined(it))
    run(tmp_path, config)
    assert counts == [9]
    assert_same_bits(read_tiff(tmp_path / "a.tif"), warp(config)[0])
    run(tmp_path, config | {"mosaic": False, "outputs": ["each/{name}.tif"]})
    assert counts == [9], "a batch's other files fill the cores"
    assert_same_bits(read_tiff(tmp_path / "each/in.tif"), warp(config)[0])


@pytest.mark.slow
def test_the_parts_of_one_chunk_go_to_every_worker(tmp_path, sources, monkeypatch):
    from tilepipe.cluster.executor import DaskExecutor

    addresses, submit, fit = set(), DaskExecutor.submit, DaskExecutor.workers

    def noting(self, worker, task):
        addresses.update([worker.address] * (task.name == "warp"))
        submit(self, worker, task)

    # Or the first to join might do this small job alone.
    monkeypatch.setattr(DaskExecutor, "workers", lambda it: fit(it) if len(fit(it)) == 2 else [])
    monkeypatch.setattr(DaskExecutor, "submit", noting)
    settings = {"workers": 2, "threads": 1}
    config = job(sources, "a.tif", settings, crs=32632, resolution=150, resampling="average")
    run(tmp_path, config)
    assert len(addresses) == 2
    assert_same_bits(read_tiff(tmp_path / "a.tif"), warp(config)[0])
