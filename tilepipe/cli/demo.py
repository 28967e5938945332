"""Generate the demo's files: a synthetic coast, packed as the USGS packed its NED tiles."""

import zipfile
from importlib.resources import files
from pathlib import Path

import numpy as np

from tilepipe.core.grid import Floats
from tilepipe.io.location import Location

_NODATA = -9999
_COLLAR = 6  # pixels that a tile shares with each neighbour
_PRJ = "Projection GEOGRAPHIC\nDatum {}\nZunits METERS\nUnits DD\nSpheroid {}\nParameters\n"
_SPHEROIDS = {"NAD83": "GRS1980", "WGS84": "WGS84"}
_OCTAVES = 8


def write_demo(folder: Path) -> Path:
    """Write the demo's sources and config, and return the config's path.

    Files that already exist are kept, including any edits to them.
    """
    config = folder / "config.yaml"
    with Location.given(folder).wrap_errors("write the demo in"):
        (folder / "downloads").mkdir(parents=True, exist_ok=True)
        for west in (125, 124):
            if not (path := folder / "downloads" / f"n43w{west}.zip").exists():
                # With NAD83, the user's first run would begin with a warning about datum grids.
                write_tile(path, north=43, west=-west, per_degree=1200, datum="WGS84")
        if not config.exists():
            config.write_bytes(files(__package__).joinpath("demo.yaml").read_bytes())
    return config


def write_tile(path: Path, north: int, west: int, per_degree: int, datum: str = "NAD83") -> None:
    """Write a zip that holds a one-degree GridFloat tile, with the sea as nodata."""
    size, name = per_degree + 2 * _COLLAR, path.stem
    centres = (np.arange(size) + 0.5 - _COLLAR) / per_degree
    header = (
        f"ncols {size}\nnrows {size}\n"
        f"xllcorner {west - _COLLAR / per_degree!r}\n"
        f"yllcorner {north - 1 - _COLLAR / per_degree!r}\n"
        f"cellsize {1 / per_degree!r}\nNODATA_value {_NODATA}\nbyteorder LSBFIRST\n"
    )
    draft, stem = path.with_name(f".{path.name}"), f"{name}/float{name}_13"
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{stem}.hdr", header)
        archive.writestr(f"{stem}.prj", _PRJ.format(datum, _SPHEROIDS[datum]))
        with archive.open(f"{stem}.flt", "w") as member:
            for rows in np.array_split(centres, -(-size // 256)):
                heights = terrain(west + centres, north - rows)
                member.write(np.where(heights < 0, _NODATA, heights).astype("<f4").tobytes())
    draft.replace(path)


def terrain(longitudes: Floats, latitudes: Floats) -> Floats:
    """Return heights in metres, indexed by [latitude, longitude].

    The terrain is ridged noise that rises from a shore near 124.6° W.
    """
    heights = np.zeros((latitudes.size, longitudes.size))
    detail = np.ones_like(heights)
    for octave in range(_OCTAVES):
        ridge = (1 - np.abs(_noise(longitudes, latitudes, octave))) ** 2
        heights += ridge * detail * 1100 * 0.5**octave
        detail = np.minimum(ridge * 1.6, 1)  # valleys are smoother than crests
    inland: Floats = np.tanh((longitudes + 124.75) * 1.6)
    heights *= 0.35 + 0.65 * np.abs(inland)
    heights += 900 * np.minimum(inland - 0.6, 0)
    return heights


def _noise(longitudes: Floats, latitudes: Floats, octave: int) -> Floats:
    """Return one octave of noise, from about -1 to 1.

    It is a sum of waves of similar length that run in random directions.
    """
    random = np.random.default_rng(octave)
    headings, phases = random.uniform(0, 2 * np.pi, (2, 12))
    pace = 13 * 2.0**octave * random.uniform(0.6, 1.4, 12)
    north = np.exp(1j * (np.outer(latitudes, pace * np.sin(headings)) + phases))
    east = np.exp(1j * np.outer(pace * np.cos(headings) * 0.73, longitudes))
    waves: Floats = np.tanh((north @ east).real / 4)
    return waves
