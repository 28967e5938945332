"""Seeded terrain stands in for the real elevation files, under their names and on their grids."""

import numpy as np

from tests.support.rasters import north_up, write_raster, write_zip

SRTM_SIDE = 1201  # the format allows no smaller tile


def write_stand_ins(folder):
    """Write every stand-in below the folder, and return the folder."""
    _write_srtm(folder / "srtm")

    plain = _ground((327, 447), 100, 150, seed=2)
    plain[_ragged_border(plain.shape, seed=3)] = -9999
    place = north_up(-90.5850940152473, 33.808273037904, 0.0009966803942804043)
    write_raster(folder / "geotiff/meras_100m_dem.tif", plain, place, "EPSG:4269", nodata=-9999)

    ice, place = _ground((210, 211), 2600, 3400, seed=4), north_up(169_960, -5660, 2000)
    write_raster(folder / "geotiff/dem_south_pole.tif", ice, place, "EPSG:3031", nodata=np.nan)

    butte, place = _ground((672, 623), 1500, 2300, seed=5), north_up(326_705, 4_815_825, 30)
    write_raster(folder / "geotiff/big_butte.tif", butte, place, "EPSG:32612", nodata=-1)

    place = north_up(-147.75583333333333, 64.85291666666666, 2 / 3600, 1 / 3600)
    valley = _ground((381, 201), 130, 160, seed=6)
    write_raster(folder / "copernicus/fairbanks_tile_0.tif", valley, place)

    # These headers miss a whole fraction of a second, as their producer's do.
    coarse, corner = _ground((404, 504), 400, 1900, seed=7), (-71.384722218685, 44.211666666424)
    _write_gridfloat(folder / "gridfloat/PresRange_1as.flt", coarse, *corner, 0.00027777777779647)
    fine, corner = _ground((499, 503), 1000, 1900, seed=8), (-71.325925925686, 44.2396296296)
    _write_gridfloat(folder / "gridfloat/PresRange_1-3as.flt", fine, *corner, 9.2592592593009e-5)
    return folder


def _noise(shape, seed, smoothness):
    """Return fractal noise from 0 to 1, whose waves fade as their frequency to this power."""
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    waves = np.fft.rfft2(np.random.default_rng(seed).standard_normal(shape))
    # Waves longer than a valley would leave little of the range for the slopes.
    noise = np.fft.irfft2(waves / np.maximum(frequency, 1 / 120) ** smoothness, shape)
    return (noise - noise.min()) / np.ptp(noise)


def _ground(shape, lowest, highest, seed):
    return (lowest + (highest - lowest) * _noise(shape, seed, 1.8)).astype("float32")


def _ragged_border(shape, seed):
    rows, cols = np.indices(shape)
    inward = np.minimum.reduce([rows, cols, rows[::-1], cols[:, ::-1]])
    return inward < 70 * _noise(shape, seed, 1.3) - 25


def _write_srtm(folder):
    """Write two tiles that share a row, with mountains, voids of many sizes and a flat sea."""
    shape = 2 * SRTM_SIDE - 1, SRTM_SIDE
    heights = _ground(shape, 0, 4000, seed=0)
    heights[-400:] -= np.linspace(0, 3000, 400)[:, None]
    heights = heights.clip(0).round().astype(">i2")
    shadow = _noise(shape, seed=1, smoothness=1.2)
    heights[shadow > np.quantile(shadow, 0.98)] = -32768

    folder.mkdir(parents=True)
    for name, tile in (("N42E001", heights[:SRTM_SIDE]), ("N41E001", heights[-SRTM_SIDE:])):
        write_zip(folder / f"{name}.hgt.zip", {f"{name}.hgt": tile.tobytes()})


def _write_gridfloat(path, heights, west, south, step):
    """Write the sidecars in Esri's old keywords, which GDAL reads but does not write."""
    path.parent.mkdir(exist_ok=True)
    heights.astype("<f4").tofile(path)
    rows, cols = heights.shape
    path.with_suffix(".hdr").write_text(
        f"ncols {cols}\nnrows {rows}\nxllcorner {west}\nyllcorner {south}\ncellsize {step}\n"
        "NODATA_value -9999\nbyteorder LSBFIRST\n"
    )
    path.with_suffix(".prj").write_text(
        "Projection GEOGRAPHIC\nDatum NAD83\nSpheroid GRS80\nUnits DD\nZunits NO\nParameters\n"
    )
