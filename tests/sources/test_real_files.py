"""Files as their producers ship them, with no more in the config than each needs."""

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

from tests.support import oracle
from tests.support.downloads import load, own_cache  # noqa: F401
from tests.support.jobs import job, warp
from tests.support.rasters import write_raster

DEGREES = {"crs": 4326}  # these files name no CRS
SRTMGL3 = "asc/SRTMGL3_40.09_-105.56_40.209999999999994_-105.44.asc"
# Each one's config, what GDAL must be given to open it, and the units that it declares.
FILES = {
    "srtm/N41E001.hgt.zip": ({}, "{}", "m"),
    "srtm/N42E001.hgt.zip": ({}, "{}", "m"),
    "copernicus/Copernicus_DSM_COG_10_S70_00_E161_00_DEM.tif": ({}, "{}", None),
    "copernicus/fairbanks_tile_0.tif": ({}, "{}", None),
    "copernicus/glo_30_left.tif": ({}, "{}", None),
    "copernicus/glo_90_right.tif": ({}, "{}", None),
    "gridfloat/PresRange_1as.flt": ({}, "{}", None),
    "gridfloat/PresRange_1-3as.flt": ({}, "{}", None),
    "gridfloat/DataRaster-Testing.zip": ({"member": "*_1as.flt"}, "{}/../PresRange_1as.flt", None),
    "geotiff/big_butte.tif": ({}, "{}", None),
    "geotiff/meras_100m_dem.tif": ({}, "{}", None),
    "geotiff/dem_south_pole.tif": ({}, "{}", None),
    "usgsdem/SainteHelens.dem": ({}, "{}", "m"),
    "dted/n43.dt0": ({}, "{}", "m"),
    "os_terrain50/nn17.zip": ({}, "/vsizip/{}/NN17.asc", None),
    "os_terrain50/nn27.zip": ({}, "/vsizip/{}/NN27.asc", None),
    SRTMGL3: (DEGREES, "{}", None),
    "netcdf/etopo60.cdf": (DEGREES, "{}", "m"),
    "netcdf/HI_topo_04.nc": (DEGREES, "{}", "km"),
    "arcgrid/elev_cm_clip2": ({}, "{}", None),
}


@pytest.mark.parametrize("name", FILES)
def test_it_is_read_and_warped_as_gdal_does(tmp_path, data, name):
    config, spelling, units = FILES[name]
    path = spelling.format(data / name).replace("DataRaster-Testing.zip/../", "")
    with rasterio.open(path) as dataset:
        stored = dataset.read(1, masked=True).astype("float64").filled(np.nan)
        truth = (stored * dataset.scales[0] + dataset.offsets[0]).astype("float32")
        transform, crs = dataset.transform, dataset.crs or "EPSG:4326"
    source = {"path": data / name} | config
    loaded = load(source)
    assert_array_equal(loaded.heights, [truth])
    assert (loaded.rasters[0].grid.transform, loaded.rasters[0].units) == (transform, units)
    assert not loaded.notices

    # A part of it, on a finer grid. Other tests cover changes of CRS.
    x, y = transform.c + transform.a * 40.3, transform.f + transform.e * 30.3
    step = -0.7 * transform.e
    bounds = [x, y - 40 * step, x + 40 * step, y]
    heights, grid = warp(job(source, crs=str(crs), resolution=step, bounds=bounds))
    plain = write_raster(tmp_path / "plain.tif", truth[:99, :99], transform, crs, nodata=np.nan)
    relief = oracle.expected(plain, grid, "bilinear").relief
    by_gdal = oracle.gdal_heights(plain, grid, "bilinear", (1, 1))
    oracle.assert_within_tolerance(heights, by_gdal, relief, "bilinear")


@pytest.mark.parametrize(
    ("folder", "join", "shape"),
    [
        ("srtm", lambda south, north: np.vstack([north[:-1], south]), (2401, 1201)),
        ("os_terrain50", lambda west, east: np.hstack([west, east]), (200, 400)),
    ],
)
def test_neighbouring_downloads_leave_no_seam(tmp_path, data, folder, join, shape):
    loaded = load(data / folder)
    grid = max((it.grid for it in loaded.rasters), key=lambda it: it.bounds[3] - it.bounds[0])
    whole = join(*loaded.heights)
    assert whole.shape == shape
    uncut = write_raster(tmp_path / "uncut.tif", whole, grid.transform, grid.crs, nodata=np.nan)
    step = grid.transform.a
    x, y = grid.transform.c + step * shape[1] / 2, grid.transform.f - step * shape[0] / 2
    bounds = [x - 40.2 * step, y - 40.2 * step, x + 40 * step, y + 40 * step]
    target = {"crs": grid.crs, "resolution": 0.7 * step, "bounds": bounds, "resampling": "cubic"}
    heights, _ = warp(job(data / folder, **target))
    np.testing.assert_allclose(heights, warp(job(uncut, **target))[0], atol=1e-3)
    assert np.isfinite(heights).mean() > 0.99
