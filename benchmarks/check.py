"""Hold a benchmark's results against GDAL's pixels."""

from contextlib import ExitStack, suppress
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import rasterio.warp
from rasterio.errors import WindowError
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from benchmarks.peers import unzipped
from tests.support import oracle
from tests.support.rasters import open_zarr, write_raster
from tilepipe.core.grid import Grid

_SIDE = 128
_WINDOWS = 12


class Witness:
    """GDAL's exact warp of seeded windows, its filter widths pinned as in the tests."""

    def __init__(self, archives, result, folder):
        self.samples = []
        random = np.random.default_rng(0)
        with (
            TemporaryDirectory(dir=folder) as sources,
            rasterio.open(unzipped(archives, Path(sources))) as source,
            rasterio.open(result) as ours,
        ):
            while len(self.samples) < _WINDOWS:
                top, left = (int(random.integers(size - _SIDE)) for size in ours.shape)
                window = Window(left, top, _SIDE, _SIDE)
                # By the sources alone, so that a hole in our result cannot hide.
                with suppress(WindowError):
                    truth, gdal = self._warp(source, ours, window, folder)
                    if np.isfinite(truth.heights).any():
                        self.samples.append((window, truth, gdal))

    @staticmethod
    def _warp(source, ours, window, folder):
        grid = Grid(ours.crs.to_wkt(), ours.window_transform(window), _SIDE, _SIDE)
        bounds = rasterio.warp.transform_bounds(ours.crs, source.crs, *grid.bounds)
        near = source.window(*bounds).round_offsets().round_lengths()
        near = Window(near.col_off - 40, near.row_off - 40, near.width + 80, near.height + 80)
        near = near.intersection(Window(0, 0, source.width, source.height))
        heights, transform = source.read(1, window=near), source.window_transform(near)
        path = write_raster(
            folder / "near.tif", heights, transform, source.crs, nodata=source.nodata
        )
        truth = oracle.expected(path, grid, "lanczos")
        return truth, oracle.gdal_heights(path, grid, "lanczos", truth.widths)

    def check(self, result):
        """Raises unless every window meets the tolerance, against both oracles."""
        for window, truth, gdal in self.samples:
            if Path(result).suffix == ".zarr":
                heights = open_zarr(result)[window.toslices()].values
            else:
                with rasterio.open(result) as dataset:
                    heights = dataset.read(1, window=window)
            oracle.assert_within_tolerance(heights, truth.heights, truth.relief, "lanczos")
            if truth.clear.sum() > 100:
                oracle.assert_within_tolerance(heights, gdal, truth.relief, "lanczos", truth.clear)
        if Path(result).suffix != ".zarr":
            self._check_overviews(result)

    def _check_overviews(self, result):
        """Above each window, every level is the mean of the one beneath it."""
        with ExitStack() as stack:
            levels = [stack.enter_context(rasterio.open(result))]
            for level in range(len(levels[0].overviews(1))):
                levels.append(stack.enter_context(rasterio.open(result, overview_level=level)))
            for (window, _, _), (level, (fine, coarse)) in product(
                self.samples, enumerate(pairwise(levels), 1)
            ):
                corner = np.array([window.row_off, window.col_off]) >> level
                top, left = np.minimum(corner, np.array(fine.shape) // 2 - 16).tolist()
                fours = fine.read(1, window=Window(2 * left, 2 * top, 32, 32), masked=True)
                means = fours.astype(float).reshape(16, 2, 16, 2).mean(axis=(1, 3)).filled(np.nan)
                given = coarse.read(1, window=Window(left, top, 16, 16))
                np.testing.assert_allclose(given, means, rtol=1e-6, atol=1e-5)


def against_peer(ours, theirs):
    """Whether the grids are one, and how far the heights differ in every eighth row of tiles."""
    with rasterio.open(ours) as one, rasterio.open(theirs) as other:
        if one.shape != other.shape or not np.allclose(one.bounds, other.bounds, rtol=0, atol=1e-3):
            with WarpedVRT(
                other, crs=one.crs, transform=one.transform, width=one.width, height=one.height
            ) as moved:
                return {"same grid": False} | _differences(one, moved)
        return {"same grid": True} | _differences(one, other)


def _differences(one, other):
    gaps, disputed = [], []
    for top in range(0, one.height, 8 * 512):
        rows = (top, min(top + 512, one.height)), (0, one.width)
        a, b = (each.read(1, window=rows, masked=True) for each in (one, other))
        gaps.append(np.ma.masked_invalid(abs(a - b)).compressed())
        disputed.append((np.ma.getmaskarray(a) != np.ma.getmaskarray(b)).mean())
    median, rare = np.percentile(np.concatenate(gaps), [50, 99.9]).round(4).tolist()
    return {
        "median m": median,
        "99.9% m": rare,
        "voids differ": round(float(np.mean(disputed)), 6),
    }
