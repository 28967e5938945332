"""Define the keys of an entry in a config's `outputs`."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated, Final, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tilepipe.config import values as v
from tilepipe.config.formats import FORMATS, LERC
from tilepipe.config.section import Section, wrong_key
from tilepipe.config.tags import Tags
from tilepipe.config.target import LIMITS
from tilepipe.core.choices import STEPS_PER_METRE
from tilepipe.core.products import PRODUCTS

DEFAULT_TILE_SIZE: Final = 512

_BY_SUFFIX = {suffix: name for name, info in FORMATS.items() for suffix in info.suffixes}
_COMPRESSIONS = {name: None for info in FORMATS.values() for name in info.compressions}
_PMTILES_KEYS = {"encoding", "image", "tile_size", "min_zoom", "precision", "fill", "attribution"}
_PMTILES_TAGS = {"type", "format", "encoding", "tileSize", "statistics", "vector_layers"}
_NUMBER_KEYS = {"dtype", "nodata", "scale", "offset"}


def _unquoted(value: object) -> object:
    """Convert a string of digits to an integer, and leave any other value as it is."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _azimuth(value: object) -> object:
    if str(value).lower() == "multi":
        return "multi"
    with suppress(ValueError):
        if abs(degrees := float(str(value))) <= 360:
            return degrees % 360
    raise ValueError("must be degrees clockwise from north, from 0 to 360, or `multi`")


class Output(Section):
    path: v.PathOrUrl
    """Write the output at this path, on disk or at s3://."""
    format: Annotated[Literal[*FORMATS], v.AnyCase] | None = None  # type: ignore[valid-type]
    """Write this format. By default the path's suffix decides."""
    product: Annotated[Literal[*PRODUCTS], v.AnyCase] = "elevation"  # type: ignore[valid-type]
    """Write the heights, or this raster that is derived from them."""
    dtype: Annotated[Literal[*LIMITS], v.AnyCase] | None = None  # type: ignore[valid-type]
    """Store this data type, instead of the target's or the product's."""
    nodata: v.Number | None = None
    """Mark voids with this stored number."""
    scale: Annotated[v.Finite, Field(ge=1e-12, le=1e12)] = 1.0
    """Store heights in steps of this size. A reader multiplies by it, and adds `offset`."""
    offset: v.Finite = 0.0
    """Store this height as 0."""
    azimuth: Annotated[float | Literal["multi"], BeforeValidator(_azimuth)] = 315.0
    """For a hillshade, the light comes from this many degrees east of true north, or `multi`."""
    altitude: Annotated[v.Finite, Field(ge=0, le=90)] = 45.0
    """For a hillshade, the light is this many degrees above the horizon."""
    z_factor: Annotated[v.Length, Field(le=1e6)] = 1.0
    """For a hillshade, exaggerate the heights by this factor. Units need no factor."""
    slope_units: Annotated[Literal["degrees", "percent"], v.AnyCase] = "degrees"
    """For a slope, write degrees or percent."""
    compression: Annotated[Literal[*_COMPRESSIONS], v.AnyCase] | None = None  # type: ignore[valid-type]
    """Compress with this codec. The default is deflate for a COG, and zstd for Zarr."""
    max_error: Annotated[v.Finite, Field(ge=0, le=1e6)] = 0.0
    """For LERC, let a height change by up to this much, in its own unit. 0 is lossless."""
    metadata: Tags = Field(default_factory=dict)
    """Add these tags to the output, each as `name: text`."""
    overviews: bool = True
    """Write overviews (coarser levels) too."""
    sheet_size: v.Count | None = None
    """Write a folder of COGs of this many pixels a side, and a VRT over them."""
    stac: bool = False
    """Describe the output in STAC, in NAME.json beside it."""
    encoding: Annotated[Literal["terrarium", "mapbox"], v.AnyCase] = "terrarium"
    """For PMTiles, store heights as colours with this encoding."""
    image: Annotated[Literal["webp", "png"], v.AnyCase] = "webp"
    """For PMTiles, store the tiles in this image format."""
    tile_size: Annotated[Literal[256, 512], BeforeValidator(_unquoted)] = DEFAULT_TILE_SIZE
    """For PMTiles, make each tile this many pixels a side."""
    min_zoom: Annotated[int, Field(ge=0)] | None = None
    """For PMTiles, write no zoom lower than this."""
    precision: Annotated[v.Length, Field(le=1000)] | None = None
    """For PMTiles, round heights to a step of this many metres."""
    fill: v.Finite = 0.0
    """For PMTiles, give voids this height."""
    attribution: str | None = None
    """For PMTiles, maps show this text as the credit."""
    storage_options: v.StorageOptions = Field(default_factory=dict)
    """Give s3fs options, such as anon, endpoint_url, key, secret or profile."""

    @property
    def stored_format(self) -> str:
        """Return `format`, or else the format that the path's suffix implies, if any."""
        return self.format or _BY_SUFFIX.get(PurePosixPath(self.path).suffix.lower(), "")

    @property
    def is_folder(self) -> bool:
        return bool(self.sheet_size) or FORMATS[self.stored_format].is_folder

    @property
    def stored_compression(self) -> str:
        """Return `compression`, or else the format's default."""
        return self.compression or FORMATS[self.stored_format].compressions[0]

    @property
    def is_web_tiles(self) -> bool:
        return FORMATS[self.stored_format].is_web_tiles

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if not self.path.startswith(("/", "s3://")):
            raise wrong_key("path", "outputs go to a disk or to S3. Use a path or s3://")
        if self.path.startswith("s3://") and "/" not in self.path.removeprefix("s3://").strip("/"):
            raise wrong_key("path", "names only a bucket. Use s3://BUCKET/NAME")
        if not self.stored_format:
            suffixes = ", ".join(_BY_SUFFIX)
            message = f"cannot tell the format of {self.path}. End it in {suffixes} or set `format`"
            raise wrong_key("path", message)
        if self.stored_compression not in (allowed := FORMATS[self.stored_format].compressions):
            message = f"{self.stored_format} takes {' or '.join(allowed)}, not {self.compression}"
            raise wrong_key("compression", message)
        if self.max_error and self.stored_compression not in LERC:
            raise wrong_key("max_error", "is for COGs with `compression: lerc`. Set that too")
        if self.sheet_size and (self.stored_format != "cog" or self.sheet_size % 512):
            raise wrong_key("sheet_size", "is for COG outputs, and must be a multiple of 512")
        return self

    @model_validator(mode="after")
    def _suits_product(self) -> Self:
        if self.is_web_tiles and self.product != "elevation":
            message = f"PMTiles hold only heights. Write the {self.product} to a .tif or a .zarr"
            raise wrong_key("product", message)
        changing = self.model_fields_set & {*_NUMBER_KEYS, "max_error"}
        if self.product == "source" and changing:
            raise wrong_key(min(changing), "would change the sources' numbers. Leave it out")
        low, high = (end * self.scale + self.offset for end in LIMITS[self.dtype or "float32"])
        if self.product == "aspect" and (low > 0 or high < 360):
            message = f"{self.dtype} holds only {low:g} to {high:g}, but an aspect goes from 0 to "
            raise wrong_key("dtype", message + "360. Use uint16 with `scale: 0.01` and no `offset`")
        for product in PRODUCTS.values():
            if keys := self.model_fields_set & {*product.keys} - {*PRODUCTS[self.product].keys}:
                raise wrong_key(min(keys), f"is for `product: {product.name}`. Leave it out")
        return self

    @model_validator(mode="after")
    def _tiles_can_be_made(self) -> Self:
        if not self.is_web_tiles and (keys := self.model_fields_set & _PMTILES_KEYS):
            raise wrong_key(min(keys), "is for PMTiles outputs. Leave it out")
        if self.is_web_tiles and (keys := self.model_fields_set & _NUMBER_KEYS):
            raise wrong_key(min(keys), "is not for PMTiles, which hold colours. Use `precision`")
        if self.is_web_tiles and (keys := self.metadata.keys() & _PMTILES_TAGS):
            raise wrong_key("metadata", f"{min(keys)} tells maps how to read PMTiles. Rename it")
        if self.min_zoom is not None and not self.overviews:
            raise wrong_key("min_zoom", "asks for lower zooms. Leave out `overviews: false`")
        finest = 1 / STEPS_PER_METRE[self.encoding]
        if self.precision and self.precision < finest:
            message = f"{self.encoding} has steps of {finest} m. Give that or more, or leave it out"
            raise wrong_key("precision", message)
        return self
