"""A COG over 4 GB, and the header of a continent's: python -m benchmarks.large_cog FOLDER

The folder needs 12 GB free. Nothing is left in it.
"""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from rio_cogeo.cogeo import cog_validate

from tests.support.jobs import job, plan, run
from tests.support.rasters import hills, north_up, write_raster
from tilepipe.config import parse_config
from tilepipe.formats.registry import make_writer
from tilepipe.formats.writer import TILE, TileIndex

SIDE, ZOOM = 900, 32


def continent(folder, source):
    """What the client does to publish 58,081 chunks."""
    surface = plan(job(source, crs=32632)).spec
    surface = replace(surface, grid=replace(surface.grid, width=241 * 2048, height=241 * 2048))
    outputs = ["a.tif", "a.zarr", {"path": "b.tif", "sheet_size": 32768}]
    for output in parse_config(job(source, outputs), folder).outputs:
        writer, began = make_writer(output, surface), time.process_time()
        levels = []
        for level in range(writer.pyramid.depth):
            rows, cols = np.indices(writer.pyramid.tiles(level).shape).reshape(2, -1)
            levels.append(tiles := np.zeros(len(rows), TILE))
            tiles["level"], tiles["row"], tiles["col"], tiles["size"] = level, rows, cols, 600_000
        parts = np.array_split(np.concatenate(levels), 241**2)
        recipes = list(
            writer.file_layouts(TileIndex([(str(n), p) for n, p in enumerate(parts)], None), "f")
        )
        print(
            f"{output.path.rpartition('/')[2]}: {len(recipes)} files planned in "
            f"{time.process_time() - began:.1f} CPU-s; the process has peaked at "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB",
            flush=True,
        )


def over_4_gb(folder, source, heights):
    output = {"path": "large.tif", "compression": "none"}
    began = time.process_time()
    report = run(folder, job(source, [output], crs=32632, resolution=1, resampling="nearest"))
    spent, path = time.process_time() - began, folder / "large.tif"
    print(f"{path.stat().st_size:,} bytes in {report['seconds']} s, {spent:.0f} CPU-s", flush=True)
    assert path.stat().st_size > 2**32
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    with rasterio.Env(GDAL_CACHEMAX=128 << 20), rasterio.open(path) as dataset:
        for top in range(0, SIDE, 16):
            rows = heights[top : top + 16].repeat(ZOOM, axis=1)
            window = (top * ZOOM, (top + len(rows)) * ZOOM), (0, SIDE * ZOOM)
            read = dataset.read(1, window=window).reshape(len(rows), ZOOM, -1)
            assert (read == rows[:, None]).all()
    print("GDAL read every pixel back, and each is its source's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as temporary:
        folder, heights = Path(temporary), hills(SIDE, SIDE)
        source = write_raster(folder / "in.tif", heights, north_up(5e5, 52e5, ZOOM), 32632)
        continent(folder, source)
        over_4_gb(folder, source, heights)
