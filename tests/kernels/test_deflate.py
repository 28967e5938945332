"""The device's DEFLATE, read back by zlib, libdeflate and libtiff."""

import struct
import zlib
from contextlib import nullcontext
from functools import partial

import imagecodecs
import numpy as np
import pytest
from rio_cogeo.cogeo import cog_validate

from tests.support.jobs import job, run
from tests.support.rasters import assert_same_bits, hills, read_tiff, write_raster
from tilepipe.cli.demo import terrain
from tilepipe.core.grid import Window
from tilepipe.core.output_spec import OutputSpec
from tilepipe.kernels.cpu.backend import CpuBackend
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.context import Context, DeviceError, LockedQueue
from tilepipe.kernels.opencl.deflate import Deflater
from tilepipe.kernels.quantize import quantize

SHAPE = 512, 512


@pytest.fixture(scope="module")
def deflater(opencl):
    return Deflater(Context(opencl.handle, nullcontext))


def from_predicted(predicted):
    """The tile that the predictor turns into these bytes, with its NaNs made numbers."""
    tile = imagecodecs.floatpred_decode(predicted.astype("u1").view("f4").reshape(SHAPE), axis=-1)
    return np.nan_to_num(tile, nan=1)


def runs_of_every_length(random):
    lengths = random.integers(1, 300, 10_000)
    return from_predicted(np.repeat(random.integers(0, 256, lengths.size), lengths)[: 4 * 512**2])


def lopsided(random):
    """Frequencies that would make Huffman's tree deeper than DEFLATE allows."""
    return from_predicted(random.geometric(0.39, 4 * 512**2))


TILES = {
    "constant": lambda random: np.full(SHAPE, random.normal(0, 1000), "f4"),
    "zero": lambda random: np.zeros(SHAPE, "f4"),
    "terrain": lambda random: hills(*SHAPE, seed=random.integers(99)),
    "whole metres": lambda random: hills(*SHAPE, seed=random.integers(99)).round(),
    "speckled": lambda random: np.where(random.random(SHAPE) < 0.7, np.nan, hills(*SHAPE)),
    "incompressible": lambda random: from_predicted(random.integers(0, 256, 4 * 512**2)),
    "runs": runs_of_every_length,
    "lopsided": lopsided,
    "far repeats": lambda random: np.tile(hills(16, 512), (32, 1)),  # as far as DEFLATE reaches
    "too far repeats": lambda random: np.tile(hills(17, 512), (31, 1))[:512],
}


def at(heights, left=0, top=0, tiled=1):
    return Levels(heights, Window(0, 0, *heights.shape[::-1]).moved(left, top), tiled)


def decoded(framed):
    stream = bytes(framed[4:-4])
    assert (struct.unpack("<I", framed[:4])[0], framed[-4:]) == (len(stream), stream[-4:])
    inflater = zlib.decompressobj()
    predicted = inflater.decompress(stream)
    assert inflater.eof
    assert not inflater.unused_data
    assert imagecodecs.deflate_decode(stream) == predicted
    return imagecodecs.floatpred_decode(np.frombuffer(predicted, "f4").reshape(SHAPE), axis=-1)


@pytest.mark.parametrize("kind", TILES)
def test_tiles_round_trip(deflater, kind):
    random = np.random.default_rng(list(kind.encode()))
    heights, nodata = TILES[kind](random), random.choice([np.nan, -9999])
    [whole] = deflater.encode(at(heights), nodata).tiles
    left, top = random.integers(12, 500, 2).tolist()
    quarters = deflater.encode(at(heights, left, top), nodata).tiles
    padded = np.pad(heights, ((top, 512 - top), (left, 512 - left)), constant_values=np.nan)
    padded[np.isnan(padded)] = nodata
    assert decoded(whole).tobytes() == padded[top:, left:][:512, :512].tobytes()
    pieces = list(map(decoded, quarters))
    assert np.block([pieces[:2], pieces[2:]]).tobytes() == padded.tobytes()


def test_a_void_tile_is_left_out(deflater):
    heights = hills(20, 30)
    heights[:, 10:] = np.nan
    valid, void = deflater.encode(at(heights, 502), np.nan).tiles
    assert valid
    assert void is None


@pytest.mark.parametrize("nodata", [np.nan, 0.0, -2.0])
@pytest.mark.parametrize("seed", range(3))
def test_overviews_have_the_bits_that_a_cpu_gives_them(deflater, seed, nodata):
    random = np.random.default_rng(seed)
    shape = random.integers(150, 250, 2)
    rough = random.normal(0, 1, shape) * 10.0 ** random.integers(-3, 5, shape)
    # Means of these land on nodata, and on either zero.
    plain = random.choice([-3, -1, -0.0, 0.0, 1], shape)
    heights = np.where(np.arange(shape[1]) < 100, rough, plain).astype("f4")
    heights[random.random(shape) < 0.3] = np.nan
    quantized = partial(quantize, OutputSpec(None, "float32", nodata))
    for tiled in (1, 3):
        levels = at(quantized(heights), *random.integers(0, 100, 2).tolist(), tiled)
        *_, on_the_cpu = levels.arrays(quantized)
        on_the_device = deflater.encode(levels, nodata).coarsest
        assert_same_bits(
            *(np.nan_to_num(it, nan=7).view("u4") for it in (on_the_device, on_the_cpu))
        )


def survey():
    """Smooth ground to the centimetre, whose steps repeat."""
    return terrain(np.arange(512) / 3e4 + 12, 190 - np.arange(512) / 3e4).round(2).astype("f4")


@pytest.mark.parametrize(
    "make",
    [
        lambda: hills(*SHAPE),
        lambda: hills(*SHAPE).round(),
        lambda: hills(128, 128).repeat(4, axis=0).repeat(4, axis=1),
        survey,
    ],
    ids=["hills", "whole metres", "enlarged by nearest", "survey"],
)
def test_terrain_packs_as_well_as_with_libdeflate(deflater, make):
    heights = make()
    [framed] = deflater.encode(at(heights), np.nan).tiles
    predicted = imagecodecs.floatpred_encode(heights, axis=-1)
    assert len(framed) < 1.05 * len(imagecodecs.deflate_encode(predicted, level=1))


def test_gdal_reads_a_cog_that_the_device_encoded(tmp_path, deflater, monkeypatch):
    source = write_raster(tmp_path / "in.tif", hills(700, 900))
    run(tmp_path, job(source, "library.tif", crs=3035))
    monkeypatch.setattr(CpuBackend, "encode", lambda _, *given: deflater.encode(*given))
    run(tmp_path, job(source, "device.tif", crs=3035))
    device, library = tmp_path / "device.tif", tmp_path / "library.tif"
    assert device.read_bytes() != library.read_bytes()
    assert cog_validate(device, strict=True, quiet=True) == (True, [], [])
    for level in range(2):
        assert_same_bits(read_tiff(device, level), read_tiff(library, level))


@pytest.mark.parametrize("lost", ["halve", "predict", "count_strips", "lay_out", "write_strips"])
def test_a_kernel_that_never_ran_is_noticed(deflater, monkeypatch, lost):
    launch = LockedQueue.launch

    def forgetful(turn, kernel, *arguments):
        if kernel.function_name != lost:
            launch(turn, kernel, *arguments)

    monkeypatch.setattr(LockedQueue, "launch", forgetful)
    with pytest.raises(DeviceError):
        deflater.encode(at(hills(*SHAPE), tiled=2), np.nan)


@pytest.mark.parametrize(("kind", "words"), [("u1", "encoded a tile"), ("f4", "made an overview")])
def test_wrong_bytes_fail_the_self_test_and_the_spot_check(deflater, monkeypatch, kind, words):
    download = LockedQueue.download

    def flipping(turn, buffer, into, *offset):
        download(turn, buffer, into, *offset)
        turn.wait()
        if into.dtype == kind:
            into[slice(1000, 1001) if kind == "u1" else ...] += 1

    monkeypatch.setattr(LockedQueue, "download", flipping)
    fresh = Deflater(deflater._context)
    for use in (fresh.self_test, lambda: fresh.encode(at(hills(*SHAPE)), np.nan)):
        with pytest.raises(DeviceError, match=f"{words} wrongly"):
            use()
