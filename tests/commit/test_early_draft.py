"""A COG that is begun while the job computes has the bytes of one that is copied at the end."""

import errno
import os
import random
from contextlib import closing

import numpy as np
import pytest
import rasterio
from rio_cogeo.cogeo import cog_validate

from tests.support.jobs import job, run
from tests.support.rasters import hills, north_up, read_tiff, write_raster
from tilepipe.commit import disk, early_draft
from tilepipe.commit.assemble import FileRange, copy_here
from tilepipe.commit.early_draft import EarlyDraft
from tilepipe.commit.encode import stage_node
from tilepipe.commit.ledger import Ledger
from tilepipe.config import parse_config
from tilepipe.errors import DamagedStaging, TilepipeError
from tilepipe.execution.prepare import claim_for, make_writers, plan_job
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch

HEIGHTS = hills(2600, 1500)
HEIGHTS[500:1100, :1100] = np.nan


def config(folder, output="a.tif", chunk_size=1024, **more):
    source = folder / "in.tif"
    if not source.exists():
        write_raster(source, HEIGHTS, north_up(500_000, 5_200_000, 10), "EPSG:32632")
    output = {"path": output} | more
    return job(source, [output], {"chunk_size": chunk_size}, crs=32632, resampling="nearest")


def unsupported(*_):
    raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))


@pytest.fixture
def copied_late(tmp_path, monkeypatch):
    """This lists the size of each range that is copied only when the job publishes."""
    sizes = []

    def counted(file, segments, offset):
        sizes.extend(len(each) if isinstance(each, bytes) else each.size for each in segments)
        return FileRange(file, segments, offset)

    monkeypatch.setattr(disk, "FileRange", counted)
    monkeypatch.setattr(early_draft, "_RANGE_SIZE", 1 << 20)
    (probe := tmp_path / "probe").write_bytes(bytes(8192))
    try:
        early_draft._collapse(probe, 0, 4096)
    except OSError:
        pytest.skip("this file system cannot collapse a range")
    return sizes


@pytest.mark.parametrize(
    ("chunk_size", "settings"),
    [(512, {}), (1024, {"compression": "none"}), (4096, {"overviews": False})],
)
def test_the_bytes_are_those_of_an_ordinary_copy(
    tmp_path, monkeypatch, copied_late, chunk_size, settings
):
    run(tmp_path, config(tmp_path, "early.tif", chunk_size, **settings))
    content = (tmp_path / "early.tif").read_bytes()
    assert sum(copied_late) < len(content) / 7, "the two finest levels were written early"
    assert cog_validate(tmp_path / "early.tif", quiet=True)[:2] == (True, [])
    np.testing.assert_array_equal(read_tiff(tmp_path / "early.tif"), HEIGHTS)

    copied_late.clear()
    monkeypatch.setattr(early_draft, "_collapse", unsupported)
    run(tmp_path, config(tmp_path, "late.tif", chunk_size, **settings))
    assert sum(copied_late) == len(content)
    assert (tmp_path / "late.tif").read_bytes() == content


@pytest.mark.parametrize("failing", ["assemble", "_collapse"])
def test_after_a_failure_the_file_is_copied_whole(tmp_path, monkeypatch, copied_late, failing):
    run(tmp_path, config(tmp_path, "calm.tif"))
    real = getattr(early_draft, failing)
    steps = iter([real, real, unsupported])
    monkeypatch.setattr(early_draft, failing, lambda *given: next(steps, real)(*given))
    copied_late.clear()
    run(tmp_path, config(tmp_path))
    assert sum(copied_late) == (tmp_path / "a.tif").stat().st_size
    assert (tmp_path / "a.tif").read_bytes() == (tmp_path / "calm.tif").read_bytes()


@pytest.fixture
def by_hand(tmp_path, copied_late):
    """Give a ledger, its leaves in a random order, a way to commit one, and a way to publish."""
    parsed = parse_config(config(tmp_path, overviews=False), tmp_path)
    with Scratch.temporary() as scratch:
        plan = plan_job(parsed, scratch)
    [writer] = make_writers(parsed, plan)
    leaves = [writer.pyramid.leaf(chunk.square) for chunk in plan.chunks]
    random.Random(1).shuffle(leaves)

    def commit(leaf, error=0, after_staging=lambda blob: None):
        heights = HEIGHTS[writer.pyramid.window(leaf, 0).slices(writer.pyramid.extent)] + error
        staged = stage_node(writer, leaf, heights, f"{leaf}-{error}")
        after_staging(claim.staging.blobs.path / staged.blob)
        ledger.commit(leaf, str(leaf), staged, {})

    def publish():
        layouts = list(writer.file_layouts(ledger.index(), "f"))
        claim.publish(layouts, lambda copies: copy_here(claim.staging, copies))
        return read_tiff(tmp_path / "a.tif")

    claim = claim_for(writer, overwrite=False)
    with claim.hold(), closing(Ledger(writer, plan.chunks, claim)) as ledger:
        ledger.publish_early()
        yield ledger, leaves, commit, publish


def test_chunks_may_come_in_any_order(by_hand, copied_late):
    _, leaves, commit, publish = by_hand
    for leaf in leaves:
        commit(leaf)
    np.testing.assert_array_equal(publish(), HEIGHTS)
    assert sum(copied_late) == 4096, "only the header was left to write"


@pytest.mark.parametrize("is_told", [True, False])
def test_a_revoked_chunk_never_reaches_the_output(by_hand, monkeypatch, is_told):
    ledger, leaves, commit, publish = by_hand
    wrong = max(leaves)
    for leaf in leaves:
        commit(leaf, error=100 * (leaf == wrong))
    with monkeypatch.context() as patch:
        if not is_told:  # the comparison with the layout must catch it alone
            patch.setattr(EarlyDraft, "discard", lambda _: None)
        ledger.revoke({wrong: str(wrong)})
    commit(wrong)
    np.testing.assert_array_equal(publish(), HEIGHTS)


def test_a_damaged_blob_is_caught(tmp_path, by_hand):
    _, leaves, commit, publish = by_hand
    commit(leaves[0], after_staging=lambda blob: blob.write_bytes(blob.read_bytes()[::-1]))
    for leaf in leaves[1:]:
        commit(leaf)
    with pytest.raises(DamagedStaging):
        publish()
    assert not (tmp_path / "a.tif").exists()


def test_a_change_in_the_padding_is_noticed(tmp_path):
    run(tmp_path, settings := config(tmp_path, compression="none"))
    parsed = parse_config(settings, tmp_path)
    with Scratch.temporary() as scratch:
        [writer] = make_writers(parsed, plan_job(parsed, scratch))
    assert list(writer.stored_tiles())
    with rasterio.open(tmp_path / "a.tif") as dataset:
        first_tile = int(dataset.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1))
    with (tmp_path / "a.tif").open("r+b") as file:
        file.seek(first_tile - 5)  # just before its leader
        file.write(b"x")
    with pytest.raises(TilepipeError, match="its padding is not as tilepipe wrote it"):
        list(writer.stored_tiles())


def test_writes_that_the_system_cuts_short_are_continued(tmp_path, monkeypatch):
    real = os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda to, parts, at: real(to, [b"".join(parts)[:7]], at))
    pieces = [b"abc", b"", b"defghijklmnopqrs", b"tu"]
    FileRange(Location(f"{tmp_path}/a"), pieces, 2).write(pieces, None)
    assert (tmp_path / "a").read_bytes() == bytes(2) + b"".join(pieces)
