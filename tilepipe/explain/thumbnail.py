"""Read an output at about a picture's size, from the coarsest overview that is large enough."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from tilepipe.commit.staging import Staging
from tilepipe.core.grid import Grid, Heights
from tilepipe.errors import TilepipeError
from tilepipe.io import gdal
from tilepipe.io.entries import File
from tilepipe.io.gdal.mount import mounted
from tilepipe.io.location import Location
from tilepipe.io.store import Stat
from tilepipe.io.streams import file_reader, paged

_SHEETS = "mosaic.vrt"
_MAX_PIXELS = 1 << 30  # of the level that is read


class Thumbnail(NamedTuple):
    heights: Heights  # over the whole grid
    grid: Grid  # at full resolution; its CRS may be empty
    units: str | None


def read_thumbnail(output: Location, side: int) -> Thumbnail:
    """With at least `side` pixels along its longer side, if it has so many."""
    if stat := output.stat():
        if output.name.lower().endswith(".pmtiles"):
            raise TilepipeError(f"{output}: terrain tiles are seen with `tilepipe serve`.")
        return _through_gdal(output.parent, {output.name: stat}, output.name, side)
    if (output / "zarr.json").stat():
        return _of_zarr(output, side)
    if (output / _SHEETS).stat():
        return _through_gdal(output, output.files(recursive=False), _SHEETS, side)
    if Staging.beside(output).exists():
        raise TilepipeError(f"{output}: it is unfinished. Run its job to the end first.")
    raise TilepipeError(f"{output}: no GeoTIFF or Zarr store is there. Check the path.")


def _through_gdal(folder: Location, files: Mapping[str, Stat], name: str, side: int) -> Thumbnail:
    with ExitStack() as stack:
        prefix = f"{folder}/"
        if not folder.is_local:
            entries = {each: File(folder / each, *stat) for each, stat in files.items()}
            prefix = stack.enter_context(
                mounted(entries, lambda f: paged(file_reader(f.outermost)))
            )
        try:
            with gdal.opened(prefix + name, ["VRT" if name == _SHEETS else "GTiff"]) as dataset:
                crs = dataset.crs.to_wkt() if dataset.crs else ""
                grid = Grid(crs, dataset.transform, dataset.width, dataset.height)
                factor = 1 << _level(grid, side)
                _check_size(folder / name, grid, max(dataset.overviews(1), default=1))
                stored = dataset.read(1, out_shape=grid.window.coarsened(factor).shape, masked=True)
                heights = stored.astype(np.float32).filled(np.nan)
                return Thumbnail(
                    heights * dataset.scales[0] + dataset.offsets[0], grid, dataset.units[0]
                )
        except gdal.GDAL_ERRORS as error:
            raise TilepipeError(
                f"{folder / name}: cannot read it as a GeoTIFF: {gdal.cause(error)}. "
                "Name a finished output."
            ) from error


def _of_zarr(store: Location, side: int) -> Thumbnail:
    import zarr
    from zarr.storage import FsspecStore

    def array(level: int) -> Any:
        path = f"{store}/{level}/elevation"
        return zarr.open_array(path if store.is_local else FsspecStore.from_url(path), mode="r")

    with store.explained("read"):
        try:
            about = json.loads((store / "zarr.json").read())["attributes"]
            height, width = about["spatial:shape"]
            crs = about.get("proj:code") or about["proj:wkt2"]
            grid = Grid(crs, Affine(*about["spatial:transform"]), width, height)
            wanted = _level(grid, side)
            level = min(wanted, len(about["multiscales"]["layout"]) - 1)
            _check_size(store, grid, 1 << level)
            found, every = array(level), slice(None, None, 1 << wanted - level)
            stored = found[every, every]
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise TilepipeError(
                f"{store}: this Zarr store is damaged, or is not one of tilepipe's ({error}). "
                "Name a finished output."
            ) from error
    heights = np.where(stored == found.fill_value, np.nan, stored).astype(np.float32)
    return Thumbnail(heights, grid, found.attrs.get("units"))


def _level(grid: Grid, side: int) -> int:
    return max(int(math.log2(max(grid.width, grid.height) / side)), 0)


def _check_size(output: Location, grid: Grid, coarsest: int) -> None:
    if (pixels := grid.window.coarsened(coarsest).pixels) > _MAX_PIXELS:
        raise TilepipeError(
            f"{output}: a preview would have to read {pixels:,} pixels, and the limit is "
            f"{_MAX_PIXELS:,}. Write it with `overviews: true`, and any `sheet_size` larger."
        )
