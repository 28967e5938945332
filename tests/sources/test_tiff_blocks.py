"""Our decoder of a TIFF's tiles and strips gives what GDAL does, and decodes each of them once."""

import struct
from collections import Counter
from contextlib import closing, suppress
from itertools import product

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

from tests.support.downloads import UTM, cell, find, load, own_cache  # noqa: F401
from tests.support.jobs import job, run
from tests.support.rasters import hills, read_tiff, write_raster
from tilepipe.core.grid import Window, void
from tilepipe.core.threads import Budget
from tilepipe.errors import TilepipeError, collect_notices
from tilepipe.io.scratch import Scratch
from tilepipe.io.tiff import Tag, directories
from tilepipe.sources import read, tiff_blocks
from tilepipe.sources.datasets import Dataset
from tilepipe.sources.tiff_blocks import TiffBlocks

SHAPE = 290, 301  # so that the last tiles and the last strip are partial
TILES = {"tiled": True, "blockxsize": 256, "blockysize": 128}
LAYOUTS = {"tiles": TILES, "strips": {"blockysize": 112}, "one strip": {"blockysize": SHAPE[0]}}
TYPES = "int16", "uint16", "int32", "uint32", "float32", "float64"


@pytest.fixture
def gdal_reads(monkeypatch):
    """This lists the windows that were left to GDAL."""
    windows, original = [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *it: windows.append(it[1]) or original(*it))
    return windows


@pytest.fixture
def streaming(monkeypatch):
    """A strip of a test's size is decoded in pieces and kept in scratch, as a giant one is."""
    monkeypatch.setattr(tiff_blocks, "MAX_WHOLE_BYTES", 100_000)
    monkeypatch.setattr(read, "_MAX_CACHED_PIXELS", 40_000)


def ground(dtype, shape=SHAPE):
    """Hills, a lake that makes LZW's strings long, and noise over the type's whole range."""
    heights, random = hills(*shape).astype(dtype), np.random.default_rng(0)
    heights[40:150] = 7
    low, high = (-1e9, 1e9) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    heights[200:210] = random.uniform(low, high, (10, shape[1]))
    return heights


def write(path, heights, **profile):
    return write_raster(path, heights, cell(), UTM, **profile)


def tags_of(path):
    content = path.read_bytes()
    return next(directories(lambda at, size: content[at:][:size]))


def patched(path, tag, at, value):
    """Overwrite some bytes of a tag's entry in a BigTIFF."""
    content = bytearray(path.read_bytes())
    start = 24 + 20 * list(tags_of(path)).index(tag) + at
    content[start : start + len(value)] = value
    path.write_bytes(content)
    return path


def by_gdal(path, window=None):
    with rasterio.open(path) as dataset, np.errstate(all="ignore"):
        place = window and ((window.top, window.bottom), (window.left, window.right))
        stored = dataset.read(1, window=place, masked=True).astype("float64").filled(np.nan)
        return np.where(np.abs(stored) > 1e30, np.nan, stored).astype("float32")


def by_us(raster, *windows):
    heights = [void(window.shape) for window in windows]
    with (
        Scratch.temporary() as scratch,
        collect_notices(),
        closing(read.WindowReader(scratch)) as reader,
    ):
        for window, out in zip(windows, heights, strict=True):
            reader.read(raster, window, out)
    return heights


def assert_reads_as_gdal(path):
    [raster] = find(path).rasters
    windows = Window(255, 111, 301, 257), raster.grid.window, Window(300, 289, 301, 290)
    whole = by_gdal(path)
    for window, heights in zip(windows, by_us(raster, *windows), strict=True):
        assert_array_equal(heights, whole[window.slices(raster.grid.window)])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("codec", ["none", "lzw", "deflate", "zstd"])
@pytest.mark.parametrize("order", ["little", "big"])
def test_the_common_kinds_are_decoded_without_gdal(tmp_path, gdal_reads, order, codec, dtype):
    heights, predictors = ground(dtype), (1, 2, 3) if "float" in dtype else (1, 2)
    for n, (predictor, layout) in enumerate(product(predictors, LAYOUTS.values())):
        profile = {"compress": codec, "predictor": predictor, "bigtiff": ("no", "yes")[n % 2]}
        profile |= layout | {"endianness": order}
        assert_reads_as_gdal(write(tmp_path / f"{n}.tif", heights, **profile))
    assert not gdal_reads


@pytest.mark.parametrize("layout", [{"blockysize": 1}, TILES | {"blockxsize": 16}])
def test_small_blocks_of_lzw(tmp_path, gdal_reads, layout):
    assert_reads_as_gdal(write(tmp_path / "a.tif", ground("int16"), compress="lzw", **layout))
    assert not gdal_reads


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("float32", {"compress": "lerc"}),
        ("float32", {"compress": "packbits"}),
        ("float32", {"nbits": 16}),
        ("uint16", {"nbits": 12, "compress": "lzw"}),
        ("uint32", {"nbits": 24}),
        ("uint8", {"compress": "lzw"}),
        ("int8", {}),
        ("int64", {"compress": "deflate"}),
    ],
)
def test_the_rare_kinds_are_left_to_gdal(tmp_path, gdal_reads, dtype, profile):
    for name in "tiles", "strips":
        heights = (hills(*SHAPE) / 16).astype(dtype)
        assert_reads_as_gdal(write(tmp_path / f"{name}.tif", heights, **profile | LAYOUTS[name]))
    assert gdal_reads


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_the_first_of_two_bands(tmp_path, interleave):
    profile = {"width": SHAPE[1], "height": SHAPE[0], "count": 2, "interleave": interleave}
    place = {"crs": UTM, "transform": cell(), "dtype": "int16", "compress": "lzw"}
    with rasterio.open(path := tmp_path / "a.tif", "w", **profile | place | TILES) as dataset:
        dataset.write(np.stack([ground("int16"), np.ones(SHAPE, "int16")]))
    assert_array_equal(load(path).heights, [ground("int16")])


@pytest.mark.parametrize("codec", ["lzw", "deflate"])
@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("dtype", "predictor"), [("int16", 1), ("int32", 2), ("float32", 3), ("float64", 3)]
)
def test_one_giant_strip(
    tmp_path, streaming, gdal_reads, monkeypatch, codec, order, dtype, predictor
):
    monkeypatch.delattr(TiffBlocks, "decode")
    profile = {"compress": codec, "predictor": predictor, "endianness": order}
    profile |= LAYOUTS["one strip"]
    assert_reads_as_gdal(write(tmp_path / "a.tif", hills(*SHAPE).astype(dtype), **profile))
    assert not gdal_reads


@pytest.mark.parametrize("codec", ["deflate", "zstd", "packbits"])
def test_a_strip_too_large_for_the_memory_limit_is_named(tmp_path, streaming, codec):
    path = write(tmp_path / "a.tif", ground("int16"), compress=codec, **LAYOUTS["one strip"])
    [raster] = find(path).rasters
    with (
        Scratch.temporary(budget=Budget(max_bytes=1 << 20)) as scratch,
        collect_notices() as notices,
        closing(read.WindowReader(scratch)) as reader,
    ):
        reader.read(raster, raster.grid.window, void(SHAPE))
    assert any("301 × 290 pixels is decoded whole" in it for it in notices) == (codec != "deflate")


def test_a_giant_strip_of_sea_has_the_longest_strings(tmp_path, gdal_reads):
    heights = np.zeros((2100, 2100), "float32")
    heights[-20:] = hills(20, 2100)
    path = write(tmp_path / "a.tif", heights, compress="lzw", blockysize=2100)
    assert np.array_equal(load(path).heights[0], heights)
    assert not gdal_reads


@pytest.mark.parametrize("codec", ["lzw", "deflate"])
@pytest.mark.parametrize("layout", ["strips", "one strip"])
def test_a_last_strip_with_rows_to_spare(tmp_path, streaming, codec, layout):
    profile = {"compress": codec, "bigtiff": "yes"} | LAYOUTS[layout]
    path = write(tmp_path / "a.tif", heights := ground("int16"), **profile)
    patched(path, Tag.HEIGHT, 12, struct.pack("<H", 250))
    assert_array_equal(load(path).heights, [heights[:250]])


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), {}])
def test_a_changed_byte_fails_deflates_checksum(tmp_path, streaming, layout):
    """GDAL returns wrong heights if the change makes the block longer."""
    path = write(tmp_path / "a.tif", ground("int16"), compress="deflate", **layout)
    content = path.read_bytes()
    for at in range(2000, 22_000, 2000):
        path.write_bytes(content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :])
        with pytest.raises(TilepipeError, match=r"a\.tif: .*fails its checksum"):
            load(path)


@pytest.mark.parametrize(("at", "value"), [(2, b"\5"), (2, b"\2"), (12, b"\xff" * 8)])
@pytest.mark.parametrize("tag", [Tag.PREDICTOR, Tag.TILE_OFFSETS, 34735])
def test_a_tag_of_the_wrong_type_or_beyond_any_file(tmp_path, tag, at, value):
    path = write(tmp_path / "a.tif", ground("int16"), compress="lzw", bigtiff="yes", **TILES)
    with suppress(TilepipeError):
        assert_array_equal(
            load({"path": patched(path, tag, at, value), "crs": UTM}).heights, [by_gdal(path)]
        )


@pytest.mark.parametrize("codec", ["none", "lzw", "deflate"])
@pytest.mark.parametrize("nodata", [None, -9999])
def test_blocks_that_a_sparse_file_leaves_out(tmp_path, codec, nodata):
    heights = ground("float32")
    heights[:128] = nodata or 0
    for name in "tiles", "strips":
        profile = {"compress": codec, "nodata": nodata, "sparse_ok": True} | LAYOUTS[name]
        path = write(tmp_path / f"{name}.tif", heights, **profile)
        tags = tags_of(path)
        assert 0 in tags.get(Tag.TILE_SIZES, tags.get(Tag.STRIP_SIZES))
        assert_reads_as_gdal(path)


def mutated(random, original):
    """Return a TIFF with a changed field of a tag, place of a block or byte, or cut short."""
    data, is_big = bytearray(original), original[2] == 43
    word, entry, skip = ("<Q", 20, 8) if is_big else ("<I", 12, 2)
    size = struct.calcsize(word)
    [first] = struct.unpack_from(word, data, size)
    entries = first + skip + entry * np.arange(data[first])
    numbers = 0, 1, 2, 3, 5, 8, 11, 12, 16, 32, 255, len(data) - 9, 2**31, 2**63 - 1, 2**63, -1
    number = numbers[random.integers(len(numbers))]
    kind = random.choice(["tag", "tag", "tag", "index", "byte", "cut"])
    if kind == "tag":
        offset, length = [(0, 2), (2, 2), (4, size), (4 + size, size)][random.integers(4)]
        at, number = random.choice(entries) + offset, number + 256 * (offset == 0)
    elif kind == "index":  # GDAL puts the blocks' sizes and offsets just after the entries
        at, length = entries[-1] + entry + size * random.integers(10), size
    elif kind == "byte":
        at, length, number = random.integers(len(data)), 1, random.integers(256)
    else:
        return data[: random.integers(len(data))]
    data[at : at + length] = (int(number) % 256**length).to_bytes(length, "little")
    return data


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("codec", ["none", "lzw", "deflate", "zstd"])
def test_a_damaged_file_gives_gdals_heights_or_a_clear_error(tmp_path, streaming, codec, layout):
    profile = {"compress": codec, "predictor": 2, "bigtiff": "yes" if layout == "tiles" else "no"}
    whole = write(tmp_path / "whole.tif", ground("int16"), **profile | LAYOUTS[layout])
    for seed in range(10):
        random = np.random.default_rng([seed, *f"{codec} {layout}".encode()])
        (path := tmp_path / f"{seed}.tif").write_bytes(mutated(random, whole.read_bytes()))
        try:
            [raster] = find({"path": path, "crs": UTM}).rasters
            window = raster.grid.window & Window(0, 0, *SHAPE[::-1])
            [heights] = by_us(raster, window)
        except TilepipeError as error:
            assert path.name in str(error)
            continue
        if not np.array_equal(heights, by_gdal(whole, window)):
            assert_array_equal(heights, by_gdal(path, window), f"seed {seed}")


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((1100, 1200), TILES), ((1100, 1200), {}), ((600, 4200), {}), ((1100, 1200), None)],
)
def test_a_job_decodes_each_block_once(tmp_path, monkeypatch, request, gdal_reads, shape, layout):
    if layout is None:
        request.getfixturevalue("streaming")
        layout = {"blockysize": shape[0]}
    path = write(tmp_path / "a.tif", heights := hills(*shape).round(), compress="lzw", **layout)
    decoded = Counter()

    def count(method):
        def counted(tiff, source, window):
            if window.width <= tiff.shape[1]:  # a wider window is decoded column by column
                decoded.update(product(range(window.top, window.bottom), [window.left]))
            return method(tiff, source, window)

        return counted

    for name in "decode", "stream":
        monkeypatch.setattr(TiffBlocks, name, count(getattr(TiffBlocks, name)))
    # Cubic makes each chunk read into its neighbours' blocks.
    config = job(path, run={"chunk_size": 512, "threads": 3}, crs=UTM, resampling="cubic")
    run(tmp_path, config)
    assert_array_equal(read_tiff(tmp_path / "out.tif"), heights)
    columns = -(-shape[1] // layout.get("blockxsize", shape[1]))
    assert (len(decoded), set(decoded.values()), gdal_reads) == (shape[0] * columns, {1}, [])
