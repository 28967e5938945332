"""Chunks that are warped while their source is still being unpacked."""

import threading

import pytest

from tests.support.jobs import job, run, warp
from tests.support.rasters import assert_same_bits, hills, read_tiff, write_raster, write_zip
from tests.support.servers import wait_until
from tilepipe.commit.staging import Staging
from tilepipe.errors import TilepipeError
from tilepipe.execution.prefetch import prefetch
from tilepipe.io import streams
from tilepipe.io.location import Location
from tilepipe.sources import partial_read

ROWS, COLUMNS = 1700, 300


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Four chunks, one above the other."""
    monkeypatch.setattr(partial_read, "MIN_BYTES", 0)
    monkeypatch.setattr("tilepipe.execution.prefetch.usable_cores", lambda: 2)
    raw = write_raster(tmp_path / "raw/dem.flt", hills(ROWS, COLUMNS), driver="EHdr")
    archive = write_zip(tmp_path / "dem.zip", {file.name: file for file in raw.parent.iterdir()})
    settings = {"chunk_size": 512, "threads": 2, "device": "cpu"}
    return job(archive, run=settings, crs=4326, resampling="lanczos")


def stall(monkeypatch, staging, *, spoil):
    """Unpacking stops short of its end until three chunks are staged. Returns what it saw there.

    The first `spoil` attempts get wrong bytes at their start.
    """
    unzipped, attempts, commits = streams._unzipped, [], []

    def stalling(member, packed, step):
        content = b"".join(unzipped(member, packed, step))
        if member.path.endswith(".flt") and step >= streams.BULK // 2:
            attempts.append(threading.get_ident())
            yield bytes(9000) if len(attempts) <= spoil else content[:9000]
            yield content[9000:-9000]
            wait_until(lambda: len(staging.blobs.files()) >= 3)
            commits.append(len(staging.committed()))
            content = content[-9000:]
        yield content

    def prefetch_first(*arguments, **options):
        """The first attempt must be the prefetcher's, whose failure does not end the job."""
        pool = prefetch(*arguments, **options)
        wait_until(lambda: attempts)
        return pool

    monkeypatch.setattr("tilepipe.execution.prefetch.prefetch", prefetch_first)
    monkeypatch.setattr(streams, "_unzipped", stalling)
    return commits


@pytest.mark.parametrize("spoil", [0, 1], ids=["sound", "after a bad attempt"])
def test_only_what_was_read_from_a_sound_attempt_counts(tmp_path, config, monkeypatch, spoil):
    expected, _ = warp(config)
    commits = stall(monkeypatch, Staging.beside(Location(f"{tmp_path}/out.tif")), spoil=spoil)
    assert run(tmp_path, config)["chunks"] == {"total": 4, "computed": 4, "resumed": 0}
    assert commits == [0] * (1 + spoil)
    assert_same_bits(read_tiff(tmp_path / "out.tif"), expected)


def test_nothing_of_a_damaged_source_is_kept(tmp_path, config, monkeypatch):
    staging = Staging.beside(Location(f"{tmp_path}/out.tif"))
    commits = stall(monkeypatch, staging, spoil=99)
    with pytest.raises(TilepipeError, match="its CRC is wrong"):
        run(tmp_path, config)
    assert commits
    assert not staging.committed()
