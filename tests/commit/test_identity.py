"""Sources that are alike in name, size and mtime are told apart, and moved ones are not."""

import os
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import tilepipe
from tests.release.stored import FIRST, contents, restore
from tests.support.jobs import job, plan, run
from tests.support.rasters import hills, read_tiff, write_raster
from tilepipe.config import load_config
from tilepipe.errors import Refused
from tilepipe.execution import prepare
from tilepipe.execution.progress import Progress
from tilepipe.verify.job import verify_job

GROUND = hills(300, 400)


def write_twins(folder, surface=GROUND + 10):
    for name, heights in (("dsm", surface), ("dtm", GROUND)):
        os.utime(write_raster(folder / name / "t.tif", heights), (1e9, 1e9))
    return folder / "dsm/t.tif", folder / "dtm/t.tif"


def test_lazy_arrays_of_twins_differ_even_by_one_pixel(tmp_path):
    surface = GROUND.copy()
    surface[151, 200] += 30
    dsm, dtm = (tilepipe.open(job(it, crs=4326)) for it in write_twins(tmp_path, surface))
    assert float((dsm - dtm).max()) == pytest.approx(30, abs=0.01)


def test_an_output_of_one_twin_is_not_the_finished_output_of_the_other(tmp_path):
    dsm, dtm = write_twins(tmp_path)
    run(tmp_path, job(dsm))
    surface = read_tiff(tmp_path / "out.tif")
    with pytest.raises(Refused, match="its sources or their keys differ"):
        run(tmp_path, job(dtm))
    run(tmp_path, job(dtm), overwrite=True)
    assert np.nanmean(surface - read_tiff(tmp_path / "out.tif")) == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("packing", ["loose", "one tar", "two tars", "in place"])
def test_staged_chunks_of_one_twin_do_not_count_for_the_other(tmp_path, packing):
    sources = dsm, dtm = write_twins(tmp_path)
    if packing == "one tar":
        with tarfile.open(tmp_path / "both.tar", "w") as tar:
            for file in sources:
                tar.add(file, file.relative_to(tmp_path))
        sources = [{"path": tmp_path / "both.tar", "member": f"{n}/*"} for n in ("dsm", "dtm")]
    elif packing == "two tars":
        for file in sources:
            with tarfile.open(file.with_suffix(".tar"), "w") as tar:
                tar.add(file, file.name)
            os.utime(tar.name, (1e9, 1e9))
        sources = [file.with_suffix(".tar") for file in sources]

    def chunk_fingerprints(source):
        planned = plan(job([source]))
        return set(map(planned.chunk_fingerprint, planned.chunks))

    first = chunk_fingerprints(sources[0])
    if packing == "in place":
        sources = [dsm, shutil.copy2(dtm, dsm)]
    assert first.isdisjoint(chunk_fingerprints(sources[1]))


def test_a_job_stays_finished_when_its_project_or_its_sources_move(tmp_path):
    write_twins(tmp_path / "here")
    run(tmp_path / "here", job("dsm/t.tif"))
    there = shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert not run(there, job("dsm/t.tif"), overwrite=True)["outputs"][0]["written"]
    moved = (there / "dsm").rename(tmp_path / "surface")
    assert not run(there, job(moved / "t.tif"))["outputs"][0]["written"]


@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_twins_that_differ_only_between_their_samples_are_told_by_their_folders(tmp_path, name):
    surface = GROUND.copy()
    surface[151, 200] += 30
    dsm, dtm = (job(it) | {"outputs": [name]} for it in write_twins(tmp_path, surface))
    assert plan(dsm).fingerprint == plan(dtm).fingerprint
    assert not run(tmp_path, dtm)["warnings"] + run(tmp_path, dtm)["warnings"]
    [warning] = run(tmp_path, dsm)["warnings"]
    assert "in other folders" in warning
    assert run(tmp_path, dsm, overwrite=True)["chunks"]["resumed"] == 0
    assert not run(tmp_path, dsm, overwrite=True)["outputs"][0]["written"]


def test_an_output_whose_heights_a_fix_changed_says_so_until_it_is_replaced(tmp_path, monkeypatch):
    make_plan, path = prepare.make_plan, restore(FIRST, tmp_path) / "warp.yaml"
    monkeypatch.setattr(
        prepare,
        "make_plan",
        lambda config, found, _: make_plan(
            config, [replace(it, fix="it is depths") for it in found]
        ),
    )
    said, before = "a fix may have changed its heights (", contents(tmp_path)
    with pytest.raises(Refused, match=r"a fix may have .*: it is depths\)\. Pass --overwrite"):
        tilepipe.run(path)
    assert any(said in warning for warning in tilepipe.plan(path)["warnings"])
    [output] = verify_job(load_config(path), everything=False, progress=Progress()).outputs
    assert output.is_stale
    assert said in output.faults[0]
    assert contents(tmp_path) == before

    config = load_config(path).model_dump(mode="json", exclude_unset=True)
    run(tmp_path, config, overwrite=True)
    config["target"]["resampling"] = "max"
    with pytest.raises(Refused, match="made with other settings"):
        run(tmp_path, config)
