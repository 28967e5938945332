"""Turn a file's header into a Raster."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from tilepipe.config import Source
from tilepipe.core.grid import Grid
from tilepipe.errors import TilepipeError, notice
from tilepipe.io import gdal
from tilepipe.io.entries import Entry, File, is_on_disk, uncompressed
from tilepipe.io.gdal.mount import mounted
from tilepipe.io.streams import damaged
from tilepipe.sources import declared
from tilepipe.sources.header_reader import HeaderReader
from tilepipe.sources.raster import Access, Raster
from tilepipe.sources.readers import netcdf, sequential, vrt
from tilepipe.sources.rules import XYZ_SUFFIXES, rule_for
from tilepipe.sources.unpack import relative_names

# The files whose names are like that of a path, itself among them.
Siblings = Callable[[str], Sequence[Entry]]

_MAX_VRT_DEPTH = 8
_XYZ_REMEDY = (
    "After at most one line of titles, each must be plain numbers x y z, on a regular grid. "
    "Sort its points into rows (`sort -k2,2n -k1,1n`) if some are missing."
)


class NotHeights(TilepipeError):
    """The file is sound, but holds something else."""

    def __init__(self, entry: Entry, reason: str, remedy: str) -> None:
        super().__init__(f"{entry}: cannot open it as a raster: {reason}. {remedy}")
        self.reason = reason


class NotAMap(NotHeights):
    """Which is a fault, if its name promises heights."""


class Describer:
    """Describes the files of one folder or archive."""

    def __init__(self, source: Source, siblings: Siblings, headers: HeaderReader) -> None:
        self._source, self._siblings, self._headers = source, siblings, headers

    def describe(self, entry: Entry, variable: str = "") -> Raster:
        """`variable` is a pattern that chooses among those of a NetCDF file."""
        try:
            if self._is_netcdf(entry):
                return self._netcdf(entry, variable)
            files = self._with_sidecars(entry)
            _require_whole_arcgrid(files)
            drawn_on = self._drawn_on(entry) if vrt.is_vrt(entry) else []
            with self._opened(files + drawn_on) as (dataset, used):
                self._headers.has_scanned |= dataset.driver == "XYZ"
                self._check_length(dataset, files)
                return self._raster(dataset, list(dict.fromkeys([entry, *used, *drawn_on])))
        except gdal.GDAL_ERRORS as error:
            remedy = "Check that it downloaded whole, with its sidecar files."
            cause = gdal.cause(error)
            if rule_for(entry.path.rpartition("/")[2]).role == "elevation":
                self._headers.verify(entry)  # a bad CRC is the better explanation
            if entry.path.lower().endswith(XYZ_SUFFIXES):
                remedy = _XYZ_REMEDY
            if "not recognized as" not in cause:
                raise TilepipeError(
                    f"{entry}: cannot open it as a raster: {cause}. {remedy}"
                ) from error
            raise NotAMap(entry, self._why_unknown(entry), remedy) from error

    def _is_netcdf(self, entry: Entry) -> bool:
        rule = rule_for(entry.path.rpartition("/")[2])
        if rule.role == "unknown":  # this also tells an unreadable file from a strange one
            return self._headers.reader(entry)(0, 4) in netcdf.MAGICS
        return rule.drivers == ("netCDF",) or entry.path.lower().endswith(".nc")

    def _why_unknown(self, entry: Entry) -> str:
        head = self._headers.reader(entry)(0, 60)
        if not head:
            return "it is empty, or a link"
        if re.match(rb'\s*(<[!?a-zA-Z]|\{\s*")', head):
            return f"it is a web page or a message, which begins {head.decode('latin-1')!r}"
        if entry.path.lower().endswith(".hgt"):
            return (
                "it is cut short, or its name does not begin with its corner, as N38E049.hgt does"
            )
        if entry.path.lower().endswith((".asc", ".xyz", ".csv")):
            return f"it begins {head.decode('latin-1')!r}, not with a grid's header or x y z"
        return "it is in no format that GDAL knows, or its header file is missing"

    def _with_sidecars(self, entry: Entry) -> list[Entry]:
        others = (it for it in self._siblings(entry.path) if uncompressed(it.path) != entry.path)
        names = ((it, it.path.rpartition("/")[2]) for it in others)
        sidecars = [
            it for it, n in names if rule_for(n).role == "sidecar" or n.lower() == "hdr.adf"
        ]
        return [entry, *map(self._headers.plain, sidecars)]

    def _drawn_on(self, entry: Entry, depth: int = 0) -> list[Entry]:
        """A VRT's files with their sidecars. GDAL would miss one only when it came to read it."""
        if depth > _MAX_VRT_DEPTH:
            raise damaged(entry, f"it draws on itself, or on VRTs over {_MAX_VRT_DEPTH} deep")
        needs, resamples = vrt.parse(entry, self._headers.whole(entry))
        if resamples:
            notice(
                f"{entry}: it resamples its rasters, so they are resampled twice. "
                "List them in `sources` instead, and each is read on its own grid."
            )
        found: list[Entry] = []
        for path, length in needs.items():
            if not (part := next((it for it in self._siblings(path) if it.path == path), None)):
                raise TilepipeError(f"{entry}: it draws on {path}, which is missing. Restore it.")
            files = self._with_sidecars(part)
            _require_length(part, length)
            if vrt.is_vrt(part):
                files += self._drawn_on(part, depth + 1)
            elif self._is_netcdf(part):
                raise TilepipeError(f"{entry}: it draws on NetCDF. List {part} in `sources`.")
            elif not length and _ending(files, ".hdr"):
                with self._opened(files) as (dataset, _):
                    self._check_length(dataset, files)
            found += files
        return found

    @contextmanager
    def _opened(self, files: list[Entry]) -> Iterator[tuple[DatasetReader, list[Entry]]]:
        """The first file, and those that GDAL has a use for."""
        drivers = rule_for(files[0].path.rpartition("/")[2]).drivers
        if all(map(is_on_disk, files)):
            with gdal.opened(files[0].path, drivers) as dataset:
                yield dataset, _among({file.path: file for file in files}, dataset.files)
            return
        names = relative_names(tuple(files))
        with (
            mounted(names, self._headers.reader) as folder,
            gdal.opened(folder + next(iter(names)), drivers) as dataset,
        ):
            listed = [path.removeprefix(folder) for path in dataset.files]
            yield dataset, _among(names, listed)

    def _netcdf(self, entry: Entry, pattern: str) -> Raster:
        with self._headers.local_path(entry) as path:  # its library hangs on any other kind
            with gdal.opened(path, ["netCDF"]) as dataset:
                with Path(path).open("rb") as file:
                    _require_length(entry, netcdf.classic_length(file))
                if not dataset.subdatasets:
                    return self._raster(dataset, [entry])
                variable = netcdf.choose_variable(entry, dataset.subdatasets, pattern)
            with gdal.opened(path, ["netCDF"], variable) as dataset:
                return self._raster(dataset, [entry], variable)

    def _check_length(self, dataset: DatasetReader, files: list[Entry]) -> None:
        if dataset.driver in gdal.RAW_DRIVERS:
            header = self._text(files, ".hdr")
            skip = re.search(r"(?:skipbytes|header offset)[\s=]+(\d+)", header, re.IGNORECASE)
            cells = dataset.width * dataset.height * dataset.count
            length = cells * np.dtype(dataset.dtypes[0]).itemsize
            _require_length(files[0], length + (int(skip[1]) if skip else 0))

    def _text(self, files: list[Entry], *endings: str) -> str:
        file = _ending(files, *endings)
        return self._headers.whole(file).decode("latin-1") if file else ""

    def _raster(self, dataset: DatasetReader, files: list[Entry], variable: str = "") -> Raster:
        entry, source = files[0], self._source
        _require_heights(dataset, entry)
        own_crs = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else None
        if not (crs := _map_crs(source.crs or own_crs)):
            raise TilepipeError(
                f"{entry}: it has no CRS. Give its source one, as in `- {{path: "
                f"{posixpath.basename(source.path.partition('?')[0])!r}, crs: EPSG:4326}}`."
            )
        a, b, c, d, e, f = (transform := dataset.transform)[:6]
        if _is_geographic(crs) and abs(f + (d * dataset.width + e * dataset.height) / 2) > 100:
            raise TilepipeError(
                f"{entry}: its CRS is in degrees, but its corner is at {c:.9g}, {f:.9g}. "
                "Give its source the right `crs:`."
            )
        if flipped := e > 0 and not (b or d):
            transform = Affine(a, b, c, d, -e, f + e * dataset.height)
        vertical_crs, units = declared.vertical_part(crs)
        if own_crs and not vertical_crs:  # `crs:` may have replaced only the horizontal part
            vertical_crs, units = declared.vertical_part(own_crs)
        if dataset.driver == "DTED" and dataset.tags().get("DTED_VerticalDatum") == "E96":
            vertical_crs = vertical_crs or "EPSG:5773"
        units = source.units or self._units(dataset, files) or units
        _doubt_units(entry, source, units)
        # What the XYZ driver calls nodata is its own filling of gaps, which decoding voids.
        nodata = None if dataset.driver == "XYZ" else dataset.nodata
        return Raster(
            files=tuple(files),
            driver=dataset.driver,
            access=_access(dataset, files),
            grid=Grid(crs, transform, dataset.width, dataset.height),
            flipped=flipped,
            nodata=nodata if source.nodata is None else source.nodata,
            masked=MaskFlags.per_dataset in dataset.mask_flag_enums[0],
            scale=dataset.scales[0],
            offset=dataset.offsets[0],
            units=units,
            vertical_crs=source.vertical_crs or vertical_crs,
            operation=source.operation,
            feather=source.feather,
            dtype=dataset.dtypes[0],
            variable=variable,
        )

    def _units(self, dataset: DatasetReader, files: list[Entry]) -> str | None:
        name = dataset.units[0] or declared.z_units(self._text(files, ".prj", "prj.adf"))
        units = declared.unit_named(name)
        if not units and name.lower() not in ("", "unspecified", "unknown", "none"):
            notice(
                f"{files[0]}: its values are in {name!r}, which is no unit of height that tilepipe "
                "knows. If they are heights, give its source `units:`."
            )
        return units


def _doubt_units(entry: Entry, source: Source, units: str | None) -> None:
    """A datum is usually named by its CRS in metres, but one in feet is meant as such."""
    given = source.vertical_crs or source.crs
    implied = declared.vertical_unit(given) if given and given != "ellipsoidal" else None
    if units and not source.units and implied not in (None, "m", units):
        notice(
            f"{entry}: it says that its heights are in {units}, and so they are taken, though its "
            f"source's CRS is in {implied}. Give its source `units:` to settle it."
        )


def _require_heights(dataset: DatasetReader, entry: Entry) -> None:
    bands = [kind for kind in dataset.colorinterp if kind != ColorInterp.alpha]
    if len(bands) >= 3 and dataset.dtypes[0] == "uint8":
        raise NotHeights(entry, "it is a colour picture", "Use a raster of heights.")
    if not bands or dataset.transform.is_identity or dataset.transform.is_degenerate:
        remedy = "Keep its header or world file beside it, or leave it out of `sources`."
        raise NotAMap(entry, "it holds no georeferenced grid", remedy)
    if len(bands) > 1:
        notice(f"{entry}: the first of its {len(bands)} bands is used. For another, make a VRT.")


def _require_whole_arcgrid(files: list[Entry]) -> None:
    for name in ("hdr.adf", "w001001.adf", "w001001x.adf") if _ending(files[:1], ".adf") else ():
        if not _ending(files, name):
            raise damaged(files[0], f"{name} is missing from its folder")


def _require_length(entry: Entry, needed: int) -> None:
    if entry.size < needed:
        raise damaged(entry, f"it has {entry.size} bytes, but its header describes {needed}")


def _ending(files: list[Entry], *endings: str) -> Entry | None:
    return next((file for file in files if file.path.lower().endswith(endings)), None)


def _among(names: dict[str, Entry], listed: list[str]) -> list[Entry]:
    """Some drivers list a sidecar in another case than its own."""
    used = {posixpath.normpath(name).lower() for name in listed}
    return [file for name, file in names.items() if name.lower() in used]


def _access(dataset: DatasetReader, files: list[Entry]) -> Access:
    if sequential.is_slow(dataset.driver):
        return "unpacked"
    if all(map(is_on_disk, files)):
        return "in place"
    tiled = dataset.driver == "GTiff" and dataset.block_shapes[0][1] < dataset.width
    seekable = all(isinstance(file, File) and file.has_ranges for file in files)
    return "by range" if seekable and (tiled or dataset.driver == "VRT") else "unpacked"


@lru_cache(maxsize=256)
def _is_geographic(wkt: str) -> bool:
    return CRS(wkt).is_geographic


@lru_cache(maxsize=256)
def _map_crs(text: str | None) -> str | None:
    """As WKT, unless it places nothing on Earth. Cached also so that tiles share one string."""
    crs = CRS(text) if text else None
    return crs.to_wkt() if crs and (crs.is_projected or crs.is_geographic) else None
