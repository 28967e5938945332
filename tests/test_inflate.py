"""Inflating a stream in segments, against zlib, with segments small enough to be many."""

import zipfile
import zlib

import imagecodecs
import numpy as np
import pytest

from tests.support.jobs import job, warp
from tests.support.rasters import assert_same_bits, hills, write_raster, write_zip
from tilepipe.errors import TilepipeError
from tilepipe.sources import inflate, streams

SEGMENT = 300_000


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    for module in (inflate, streams):
        monkeypatch.setattr(module, "SEGMENT", SEGMENT)
        monkeypatch.setattr(module, "MOST_OUT", 5 * SEGMENT)


@pytest.fixture
def drafts(monkeypatch):
    """For each segment that was inflated ahead of its turn, how many blanks it had."""
    counts, filled = [], inflate._Draft.filled

    def counted(draft, window):
        counts.append(sum(len(here) for here, _ in draft.blanks))
        return filled(draft, window)

    monkeypatch.setattr(inflate._Draft, "filled", counted)
    return counts


def coast():
    """Each row copies its sea from the last, so blanks reach to a segment's end."""
    heights = hills(700, 1000)
    heights[:, :200] = -9999
    return heights


def packer(level=1):
    """Of blocks as short as these segments need."""
    return zlib.compressobj(level, zlib.DEFLATED, -15, 5)


def deflated(content, level=1):
    stream = packer(level)
    return stream.compress(content) + stream.flush()


def inflated(packed, cores, step=SEGMENT):
    with inflate.lending(lambda: cores):
        return b"".join(inflate.inflate(packed[n : n + step] for n in range(0, len(packed), step)))


@pytest.mark.parametrize("cores", [1, 4])
def test_segments_are_inflated_ahead_only_on_spare_cores(cores, drafts):
    content = coast().tobytes()
    assert inflated(deflated(content), cores) == content
    assert (len(drafts) > 2 and min(drafts) > 10_000) if cores > 1 else not drafts


PARTS = {
    "land": lambda random: hills(200, 900, seed=random.integers(99)).tobytes(),
    "whole metres": lambda random: hills(400, 900).astype(">i2").tobytes(),
    "open sea": lambda random: bytes(int(random.integers(3_000_000))),
    "noise": lambda random: random.bytes(400_000),
    # Stored as it is, so its headers are there to be mistaken for the stream's own.
    "packed already": lambda random: deflated(hills(300, 900).tobytes()),
}


@pytest.mark.parametrize("seed", range(10))
def test_any_stream_gives_what_zlib_packed(seed):
    random = np.random.default_rng(seed)
    content = b"".join(PARTS[name](random) for name in random.choice(list(PARTS), 5))
    packed = deflated(content) if seed % 3 else imagecodecs.deflate_encode(content, 1, raw=True)
    step = int(random.integers(SEGMENT // 3, 3 * SEGMENT))
    assert inflated(packed, int(random.integers(1, 5)), step) == content


def test_a_header_inside_a_stored_block_is_no_cut(monkeypatch):
    verdicts, ends_a_block = [], inflate._ends_a_block
    monkeypatch.setattr(
        inflate, "_ends_a_block", lambda it: verdicts.append(ends_a_block(it)) or verdicts[-1]
    )
    content = deflated(coast().tobytes())
    assert inflated(deflated(content, level=0), 3) == content
    assert verdicts == [False]


def test_a_zipped_raster_is_read_as_the_plain_one_unless_it_is_damaged(
    tmp_path, drafts, monkeypatch
):
    plain, archive = write_raster(tmp_path / "dem.tif", coast()), tmp_path / "dem.zip"
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "_get_compressor", lambda *_: packer())
        write_zip(archive, {plain.name: plain})
    with inflate.lending(lambda: 3):
        assert_same_bits(warp(job(archive))[0], warp(job(plain))[0])
        assert drafts
        content = bytearray(archive.read_bytes())
        content[3 * SEGMENT] ^= 16
        archive.write_bytes(content)
        with pytest.raises(TilepipeError, match=r"dem\.tif.* is damaged"):
            warp(job(archive))
