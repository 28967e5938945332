"""The device's LZW, against libtiff's and imagecodecs' encoders and the CPU's decoder."""

from contextlib import closing, nullcontext

import imagecodecs
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

from tests.support.downloads import UTM, cell, find, own_cache  # noqa: F401
from tests.support.rasters import hills, write_raster
from tilepipe.core.grid import Window, void
from tilepipe.devices.guard import GuardedBackend
from tilepipe.devices.lock import device_lock
from tilepipe.devices.watchdog import HangWatchdog
from tilepipe.io.scratch import Scratch
from tilepipe.kernels.lzw import LEAD, SINGLE_BYTES, SPARE, Decoder, decode_lzw
from tilepipe.kernels.opencl import lzw
from tilepipe.kernels.opencl.context import Context, DeviceError, LockedQueue
from tilepipe.kernels.opencl.lzw import LzwDecoder
from tilepipe.sources.read import WindowReader
from tilepipe.sources.tiff_blocks import TiffBlocks

CONTENTS = {
    "one byte": lambda random: b"x",
    "zeros": lambda random: bytes(300_000),
    "noise": lambda random: random.bytes(20_000),
    "two letters": lambda random: random.integers(0, 2, 200_000, np.uint8).tobytes(),
    "runs": lambda random: (
        np.arange(900).astype("u1").repeat(random.integers(1, 99, 900)).tobytes()
    ),
    "terrain": lambda random: hills(100, 200).tobytes(),
}


@pytest.fixture(autouse=True)
def however_little(monkeypatch):
    monkeypatch.setattr(lzw, "_MIN_BYTES", 0)
    monkeypatch.setattr(lzw, "_MIN_STREAMS", 0)


@pytest.fixture(scope="module")
def decoder(opencl):
    return LzwDecoder(Context(opencl.handle, nullcontext))


def streams_of(pieces, sizes):
    bits, ends = 8 * np.cumsum([0, *map(len, pieces)]), np.cumsum([0, *sizes])
    return np.stack([bits[:-1], bits[1:], ends[:-1], ends[1:]], axis=1)


def encoded(plain):
    pieces = [imagecodecs.lzw_encode(each) for each in plain]
    return pieces, streams_of(pieces, map(len, plain))


@pytest.mark.parametrize("kind", CONTENTS)
def test_streams_round_trip(decoder, kind):
    plain = [b"before", CONTENTS[kind](np.random.default_rng(0)), b"after"]
    assert decoder.decode(*encoded(plain)).tobytes() == b"".join(plain)


def test_a_stream_may_end_at_any_width_of_code(decoder):
    noise = np.random.default_rng(0).bytes(4100)
    sizes = [size for edge in (254, 766, 1800, 3900) for size in range(edge - 10, edge + 40)]
    plain = [noise[:size] for size in sizes]
    assert decoder.decode(*encoded(plain)).tobytes() == b"".join(plain)


def test_a_stream_with_bytes_to_spare_keeps_to_its_range(decoder):
    pieces, _ = encoded([b"a" * 5000, b"b" * 5000])
    assert decoder.decode(pieces, streams_of(pieces, [1234, 9])).tobytes() == b"a" * 1234 + b"b" * 9


def test_a_damaged_stream_gives_the_cpus_bytes_or_is_left_to_it(decoder):
    random, plain, outcomes = np.random.default_rng(0), hills(60, 50).round().tobytes(), set()
    for attempt in range(120):
        data = bytearray(imagecodecs.lzw_encode(plain))
        data[random.integers(len(data)) * (attempt > 5)] = random.integers(256)
        data = bytes(data[: random.integers(1, len(data))] if attempt % 10 == 9 else data)
        right = np.empty(SINGLE_BYTES + len(plain) + SPARE, np.uint8)
        stream = streams_of([data], [len(plain)]) + np.repeat([8 * LEAD, SINGLE_BYTES], 2)
        is_filled = decode_lzw(np.frombuffer(bytes(LEAD) + data, np.uint8), stream, right)
        out = decoder.decode([data], streams_of([data], [len(plain)]))
        assert (out is not None) == (is_filled and data[0] == 0x80), attempt
        assert out is None or out.tobytes() == right[SINGLE_BYTES:-SPARE].tobytes(), attempt
        outcomes.add(out is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("float32", {"predictor": 3, "tiled": True, "blockxsize": 512, "blockysize": 512}),
        ("float32", {"tiled": True, "blockxsize": 128, "blockysize": 64}),
        ("float32", {}),
        ("float32", {"blockysize": 7, "width": 4200}),
        ("int16", {"predictor": 2, "blockysize": 100, "endianness": "big"}),
        ("float64", {"predictor": 3, "tiled": True}),
    ],
)
def test_a_geotiff_reads_as_in_gdal(tmp_path, decoder, monkeypatch, dtype, profile):
    heights = hills(600, (profile := dict(profile)).pop("width", 700)).astype(dtype)
    heights[100:300, 200:500] = -9999
    path = write_raster(
        tmp_path / "a.tif", heights, cell(), UTM, nodata=-9999, compress="lzw", **profile
    )
    with rasterio.open(path) as dataset:
        right = dataset.read(1, masked=True).astype("float32").filled(np.nan)
    [raster] = find(path).rasters
    monkeypatch.delattr(TiffBlocks, "decode")
    with Scratch.temporary() as scratch, closing(WindowReader(scratch)) as reader:
        for window in Window(511, 400, 690, 530), *2 * [raster.grid.window]:
            reader.read(raster, window, out := void(window.shape), Decoder("0", decoder.decode))
            assert_array_equal(out, right[window.slices(raster.grid.window)])


def test_tiles_that_a_sparse_file_leaves_out_are_left_to_the_cpu(tmp_path, decoder):
    (heights := hills(600, 700))[:256] = np.nan
    profile = {"compress": "lzw", "tiled": True, "sparse_ok": True, "nodata": np.nan}
    [raster] = find(write_raster(tmp_path / "a.tif", heights, cell(), UTM, **profile)).rasters
    with Scratch.temporary() as scratch, closing(WindowReader(scratch)) as reader:
        out = void(heights.shape)
        reader.read(raster, raster.grid.window, out, Decoder("0", decoder.decode))
    assert_array_equal(out, heights)


def test_a_busy_device_leaves_decoding_to_the_cpu(opencl):
    backend, given = GuardedBackend(opencl, HangWatchdog(), {}), encoded([b"heights"])
    backend._backend._decoder = LzwDecoder(backend._backend.context)
    with device_lock(opencl.identity)(None):
        assert backend.decode(*given) is None


def test_a_kernel_that_never_ran_is_noticed(decoder, monkeypatch):
    monkeypatch.setattr(LockedQueue, "launch", lambda *_: None)
    with pytest.raises(DeviceError, match="undecoded"):
        decoder.decode(*encoded([b"heights"]))


def test_wrong_bytes_fail_the_self_test_and_the_spot_check(decoder, monkeypatch):
    download = LockedQueue.download

    def flipping(queue, buffer, into):
        download(queue, buffer, into)
        queue.wait()
        into[-1] += into.dtype == "u1"

    monkeypatch.setattr(LockedQueue, "download", flipping)
    fresh = LzwDecoder(decoder._context)
    for use in (fresh.self_test, lambda: fresh.decode(*encoded([b"heights"]))):
        with pytest.raises(DeviceError, match="decoded a tile wrongly"):
            use()
