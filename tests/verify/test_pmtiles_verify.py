"""`tilepipe verify` on terrain archives."""

import shutil

import numpy as np
import pytest

from tests.support.jobs import job, run
from tests.support.rasters import hills, north_up, write_raster
from tests.support.terrain import open_archive
from tilepipe.config import parse_config
from tilepipe.execution.progress import Progress
from tilepipe.formats.pmtiles.colours import TerrainRgb
from tilepipe.verify.job import verify_job

OUTPUT = {"path": "out.pmtiles", "tile_size": 256, "precision": 0.5, "fill": -7}


def faults(folder, config):
    verdict = verify_job(parse_config(config, folder), everything=True, progress=Progress())
    return "\n".join(fault for output in verdict.outputs for fault in output.faults)


def coast(folder, offset=0):
    """Across the antimeridian, with a hole, and with ground at the height of `fill`."""
    heights = hills(40, 120) + offset
    heights[10:20, 30:70], heights[25:] = np.nan, -7
    return write_raster(folder / "in.tif", heights, north_up(179.5, -16, 1 / 120))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(folder, config := job(coast(folder), OUTPUT, zoom=9))
    return folder / "out.pmtiles", config


def test_an_archive_with_voids_is_sound(finished):
    archive, config = finished
    assert faults(archive.parent, config) == ""


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("header", "header fails its checksum"),
        ("root", "directory cannot be read"),
        ("metadata", "metadata cannot be read"),
        ("tile_data", "overview 9, tile 0, 0"),
    ],
)
def test_a_flipped_bit_is_found(tmp_path, finished, section, words):
    archive, config = finished
    data = bytearray(archive.read_bytes())
    data[open_archive(archive).header().get(f"{section}_offset", 90) + 20] ^= 4
    (tmp_path / archive.name).write_bytes(data)
    assert words in faults(tmp_path, config)


def test_an_archive_of_other_settings_is_not_passed(tmp_path, finished):
    archive, config = finished
    shutil.copy(archive, tmp_path)
    assert "other sources or settings" in faults(
        tmp_path, config | {"outputs": OUTPUT | {"fill": 0}}
    )


def test_wrong_heights_under_sound_checksums_are_found(tmp_path, monkeypatch):
    config, colours = job(coast(tmp_path), OUTPUT, zoom=9), TerrainRgb.colours
    with monkeypatch.context() as patch:
        patch.setattr(TerrainRgb, "colours", lambda palette, heights: colours(palette, heights + 5))
        run(tmp_path, config)
    assert "pixels differ" in faults(tmp_path, config)


def test_clamped_heights_are_sound(tmp_path):
    config = job(coast(tmp_path, offset=-11_000), OUTPUT | {"encoding": "mapbox"}, zoom=9)
    run(tmp_path, config)
    assert faults(tmp_path, config) == ""
