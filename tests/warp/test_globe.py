"""The antimeridian, the poles and the edge of the world, against a surface known everywhere."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyproj import Transformer

from tests.support.jobs import job, plan, warp
from tests.support.rasters import assert_same_bits, north_up, write_raster
from tests.support.surfaces import centres, globe, places, write_surface
from tilepipe.core.grid import EMPTY, Window
from tilepipe.errors import TilepipeError
from tilepipe.warp import mesh, resample

EDGE = 20037508.342789244  # of Web Mercator
MOLLWEIDE = "ESRI:54009"
POLAR = {"bounds": [-2e6, -2e6, 2e6, 2e6], "resolution": 2e4}

FIJI = {
    "one grid": [(north_up(179, -16, 0.02), (50, 50)), (north_up(-180, -16, 0.02), (50, 50))],
    "two grids": [(north_up(179, -16, 0.02), (50, 50)), (north_up(-180, -16, 0.04), (25, 25))],
    "odd cells": [(north_up(x, -16, 0.013), (77, 77)) for x in (180 - 77 * 0.013, -180)],
    "past 180": [(north_up(179, -16, 0.02), (50, 100))],
    "utm": [(north_up(712_000, 8_230_000, 2000), (57, 108), 32760)],
}
WORLDS = {
    "plain": (north_up(-180, 90, 2), (90, 180)),
    "from 20": (north_up(20, 90, 2), (90, 180)),
    "points": (north_up(-181, 91, 2), (91, 181)),
    "rounded": (north_up(-180, 90, 1.7142, 2), (90, 210)),
}


def written(folder, tiles):
    return [write_surface(folder / f"{n}.tif", *tile) for n, tile in enumerate(tiles)]


def on_the_map(grid):
    """Pixels whose place on Earth projects back to them."""
    x, y = centres(grid.transform, (grid.height, grid.width))
    back = Transformer.from_crs(4326, grid.crs, always_xy=True).transform(*places(grid))
    return np.hypot(back[0] - x, back[1] - y) < grid.transform.a / 10


def assert_is_the_globe(heights, grid, where, tolerance):
    assert where.sum() > 20
    assert_allclose(heights[where], globe(*places(grid))[where], rtol=0, atol=tolerance)


@pytest.mark.parametrize("tiles", FIJI)
@pytest.mark.parametrize(
    ("target", "degree"),
    [
        ({"crs": 4326}, 1),
        ({"crs": 4326, "resolution": 0.02, "align": True}, 1),
        ({"crs": 3857, "resolution": 2000}, 111_320),
        ({"crs": 32701}, 107_000),
    ],
)
def test_the_antimeridian_is_crossed_in_two_degrees(tmp_path, tiles, target, degree):
    heights, grid = warp(job(written(tmp_path, FIJI[tiles]), **target))
    assert (grid.bounds[2] - grid.bounds[0]) / degree == pytest.approx(2, abs=0.1)
    lon, lat = places(grid)
    assert_is_the_globe(heights, grid, (abs(lon % 360 - 180) < 0.9) & (abs(lat + 16.5) < 0.4), 0.25)


@pytest.mark.parametrize("tiles", FIJI)
@pytest.mark.parametrize(
    "target",
    [
        {"crs": 4326, "bounds": [179.5, -16.8, -179.5, -16.2]},
        {"crs": 4326, "bounds": [-180.5, -16.8, -179.5, -16.2]},
        {"crs": 3857, "bounds": [EDGE - 6e4, -1.89e6, 6e4 - EDGE, -1.83e6]},
    ],
)
def test_bounds_may_span_the_antimeridian(tmp_path, tiles, target):
    heights, grid = warp(job(written(tmp_path, FIJI[tiles]), **target))
    assert 40 < grid.width < 100
    assert_is_the_globe(heights, grid, np.full(heights.shape, True), 0.25)


@pytest.mark.parametrize("tiles", ["one grid", "utm"])
def test_a_world_map_shows_each_side_at_its_own_edge(tmp_path, tiles):
    target = {"crs": 4326, "bounds": [-180, -17, 180, -16], "resolution": 0.25}
    heights, _ = warp(job(written(tmp_path, FIJI[tiles]), run={"chunk_size": 512}, **target))
    assert list(np.flatnonzero(np.isfinite(heights[2]))) == [0, 1, 2, 3, *range(1436, 1440)]


@pytest.mark.parametrize("world", WORLDS)
def test_global_grids_wrap_without_a_seam(tmp_path, backend, world):
    target = {"crs": 4326, "bounds": [0, -20, 360, 20], "resolution": 0.6, "resampling": "cubic"}
    heights, grid = warp(job(written(tmp_path, [WORLDS[world]]), **target), backend)
    # A filter cut short at the seam would be 10 m out. The rounded header is 0.018° out there.
    tolerance = 0.03 + 20 * 0.018 * (world == "rounded")
    assert_is_the_globe(heights, grid, np.full(heights.shape, True), tolerance)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(
    "target",
    [
        {"crs": 3413} | POLAR,
        {"crs": 3031} | POLAR,
        {"crs": 32660, "bounds": [2e5, 4e6, 12e5, 6e6]},
        {"crs": MOLLWEIDE, "resolution": 2e5},
        {"crs": "+proj=ortho +lat_0=40 +lon_0=170 +datum=WGS84", "resolution": 1e5},
    ],
)
def test_global_grids_fill_any_map_and_no_more(tmp_path, world, target):
    heights, grid = warp(job(written(tmp_path, [WORLDS[world]]), **target))
    shown = on_the_map(grid)
    assert (np.isfinite(heights) == shown).all()
    assert_is_the_globe(heights, grid, shown, 18)  # the last row is level for a degree
    assert np.nanmedian(abs(heights - globe(*places(grid)))) < 0.3
    if target["crs"] == MOLLWEIDE:
        assert_allclose(grid.bounds, np.array([-2, -1, 2, 1]) * 9.02e6, atol=2e5)


@pytest.mark.parametrize("world", WORLDS)
def test_mercator_ends_where_the_world_is_square(tmp_path, world):
    heights, grid = warp(job(written(tmp_path, [WORLDS[world]])))
    assert_allclose(grid.bounds, [-EDGE, -EDGE, EDGE, EDGE])
    assert_is_the_globe(heights, grid, np.full(heights.shape, True), 0.5)


def test_the_whole_globe_on_a_polar_map_needs_bounds(tmp_path):
    with pytest.raises(TilepipeError, match=r"target.bounds: .* runs to infinity"):
        plan(job(written(tmp_path, [WORLDS["plain"]]), crs=3031))


@pytest.mark.parametrize(("crs", "pole"), [(3413, 90), (3031, -90)])
def test_a_source_over_a_pole_circles_the_globe(tmp_path, backend, crs, pole):
    sources = written(tmp_path, [(north_up(-500e3, 600e3, 1e4), (110, 120), crs)])
    assert pole in (round(edge, 9) for edge in plan(job(sources, crs=4326)).spec.grid.bounds)
    heights, grid = warp(job(sources, crs=4326, resolution=[1, 0.1]), backend)
    assert grid.bounds[::2] == (-180, 180)
    assert_is_the_globe(heights, grid, abs(places(grid)[1]) > 85.6, 0.02)


@pytest.mark.parametrize("method", ["cubic", "average"])
def test_a_part_of_a_block_round_a_pole_is_placed_as_in_the_whole(tmp_path, method):
    source = write_raster(tmp_path / "world.tif", np.ones((90, 180), "f4"), north_up(-180, 90, 2))
    planned = plan(job(source, crs=3413, resampling=method, **POLAR))
    layer, block, method = planned.layers[0], planned.spec.grid.window, planned.sampling.method
    whole = mesh.locate(layer, block, method)
    for part in (*block.squares(64), Window(99, 0, 100, 200)):
        own, located = mesh.locate_part(layer, block, part & block, method)
        assert located == part & block
        assert np.array_equal(own.origins, whole.origins[located.slices(EMPTY)])
        assert np.array_equal(own.terms, whole.terms[located.slices(EMPTY)])


def test_tiles_round_a_pole_do_not_depend_on_the_chunk_size(tmp_path):
    tiles = [(north_up(west, -80, 1, 0.1), (100, 90)) for west in (-180, -90, 0, 90)]
    target = {"crs": 3031, "resolution": 3800}
    (small, grid), (large, _) = (
        warp(job(written(tmp_path, tiles), run={"chunk_size": size}, **target))
        for size in (512, 2048)
    )
    assert_same_bits(small, large)
    assert_is_the_globe(small, grid, places(grid)[1] < -80.01, 1)


@pytest.mark.parametrize(
    "target",
    [
        {"crs": 4326, "bounds": [-540, -90, 540, 90], "resolution": 2},
        {"crs": 3857, "bounds": [-3 * EDGE, -EDGE, 3 * EDGE, EDGE], "resolution": 2e5},
        {"crs": MOLLWEIDE, "bounds": [-4e7, -2e7, 4e7, 2e7], "resolution": 2e5},
        {"crs": 32632, "bounds": [-2e7, -5e7, 2e7, 5e7], "resolution": 2e5},
    ],
)
def test_wide_bounds_show_no_ghost_copies(tmp_path, target):
    heights, grid = warp(job(written(tmp_path, [(north_up(0, 50, 0.5), (40, 40))]), **target))
    rows, cols = np.nonzero(np.isfinite(heights))
    assert max(np.ptp(rows), np.ptp(cols)) < 16
    assert_is_the_globe(heights, grid, np.isfinite(heights), 20)


@pytest.mark.parametrize(("crs", "method"), [(32632, "average"), (32633, "bilinear")])
def test_heavy_downsampling_holds_one_window_at_a_time(tmp_path, monkeypatch, crs, method):
    slope = np.tile(np.arange(3000, dtype="float32"), (3000, 1))
    dem = write_raster(tmp_path / "a.tif", slope, north_up(730e3, 5200e3, 1), "EPSG:32632")
    config = job([dem], crs=crs, resolution=150, resampling=method)
    at_once, grid = warp(config)
    monkeypatch.setattr(resample, "WINDOW_PIXELS", 1 << 19)
    tracemalloc.start()
    heights, _ = warp(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < slope.nbytes / 4
    assert_same_bits(heights, at_once)
    truth = places(grid, 32632)[0] - 730e3 - 0.5
    assert_allclose(heights[4:-4, 4:-4], truth[4:-4, 4:-4], rtol=0, atol=0.05)
