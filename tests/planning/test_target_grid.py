"""The default grid, and `align`, are gdalwarp's."""

import numpy as np
import pytest
import rasterio

from tests.support.gdalwarp import gdalwarp
from tests.support.jobs import job, plan
from tests.support.rasters import hills, north_up, write_raster

SRTM = "srtm/N42E001.hgt.zip"
NED = "gridfloat/PresRange_1-3as.flt"
BUTTE = "geotiff/big_butte.tif"
FAIRBANKS = "copernicus/fairbanks_tile_0.tif"


@pytest.mark.parametrize(
    ("file", "crs", "resolution", "align", "bounds"),
    [
        (SRTM, 3857, None, False, None),
        (SRTM, 3857, (100, 100), True, None),
        (SRTM, 32631, (70, 90), False, None),
        (SRTM, 32631, (250, 250), True, None),
        (SRTM, 3857, (100, 100), False, (120_010, 5_200_000, 150_055, 5_230_020)),
        (SRTM, 3857, (100, 100), True, (120_010, 5_200_000, 150_055, 5_230_020)),
        (SRTM, 3857, None, False, (120_010, 5_200_000, 150_055, 5_230_020)),
        (SRTM, 4326, None, False, (1.2, 42.2, 1.5, 42.4)),
        (NED, 3857, (10, 10), True, None),
        (NED, 3857, (2, 2), True, None),
        (NED, 5070, None, False, None),
        (NED, 5070, (10, 10), True, None),
        (BUTTE, 4326, None, False, None),
        (BUTTE, 32612, (7, 7), True, None),
        (BUTTE, 32611, (30, 30), False, None),
        (FAIRBANKS, 4326, None, False, None),
        (FAIRBANKS, 4326, (0.001, 0.001), False, None),
        (FAIRBANKS, 3413, None, False, None),
        ("geotiff/dem_south_pole.tif", 4326, None, False, None),
    ],
)
def test_the_grid_is_gdalwarps(terrain, tmp_path, file, crs, resolution, align, bounds):
    options = ["-t_srs", f"EPSG:{crs}", "-of", "VRT"]
    options += ["-tr", *resolution] if resolution else []
    options += ["-te", *bounds] if bounds else []
    source = f"/vsizip/{terrain / file}/N42E001.hgt" if file == SRTM else terrain / file
    gdalwarp([source], tmp_path / "gdal.vrt", options + ["-tap"] * align)

    config = job(terrain / file, crs=crs, resolution=resolution, align=align, bounds=bounds)
    grid = plan(config).spec.grid
    with rasterio.open(tmp_path / "gdal.vrt") as gdal:
        assert (grid.height, grid.width) == gdal.shape
        np.testing.assert_allclose(grid.bounds, gdal.bounds, rtol=0, atol=1e-4 * gdal.res[0])


def test_chunks_that_no_source_touches_are_not_planned(tmp_path):
    write_raster(tmp_path / "a.tif", hills(100, 100), north_up(10, 47, 1 / 1200))
    write_raster(tmp_path / "b.tif", hills(100, 100), north_up(20, 40, 1 / 1200))
    planned = plan(job(tmp_path / "*.tif", crs=4326))
    assert planned.spec.grid.width == 12100
    assert [len(chunk.rasters) for chunk in planned.chunks] == [1, 1]
