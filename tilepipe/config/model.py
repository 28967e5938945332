"""The keys of a config. docs/config.md describes them."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from tilepipe.config import values as v
from tilepipe.config.output import Output
from tilepipe.config.section import Section, wrong_key
from tilepipe.config.target import Target
from tilepipe.core.device_choice import DEVICE_TIMEOUT, DeviceChoice


class Source(Section):
    path: v.Place
    """A file, archive, folder or glob: local, s3:// or https://."""
    member: str | None = None
    """A pattern for the rasters to take, where it is ambiguous."""
    crs: v.Crs | None = None
    """Supplies or overrides the files' own CRS."""
    nodata: v.Number | None = None
    """Supplies or overrides the value that marks voids."""
    units: v.Units | None = None
    """Supplies or overrides the unit of the heights."""
    vertical_crs: v.VerticalCrs | None = None
    """Supplies or overrides the heights' datum: a code, or ellipsoidal."""
    operation: str | None = None
    """The datum operation to use, in place of the one that tilepipe would choose."""
    feather: v.Length | None = None
    """Metres over which this source fades into those below it."""
    storage_options: v.StorageOptions = Field(default_factory=dict)
    """As s3fs takes them: anon, endpoint_url, key, secret, profile..."""


class Run(Section):
    chunk_size: v.ChunkSize = 2048
    """Output pixels along a side of one task."""
    device: Annotated[DeviceChoice, v.AnyCase] = "auto"
    """auto: GPUs if any. gpu: fail without one. opencl: any OpenCL device."""
    device_timeout: v.Count = DEVICE_TIMEOUT
    """Seconds after which a silent device is given up."""
    scheduler: str | None = None
    """A dask scheduler's address. Default: a cluster on this machine."""
    tls_ca_file: v.Place | None = None
    """For a tls:// scheduler: the certificate that signed the cluster's."""
    tls_cert: v.Place | None = None
    """For a tls:// scheduler: this client's certificate."""
    tls_key: v.Place | None = None
    """For a tls:// scheduler: this client's private key."""
    workers: v.Count | None = None
    """Of the cluster on this machine."""
    threads: v.Count | None = None
    """Of each of its workers."""
    memory_limit: v.Size | None = None
    """For each of its workers, such as 4GB."""
    scratch: v.Place | None = None
    """Where workers unpack sources. Default: the temp folder."""

    @property
    def client_scratch(self) -> str | None:
        """With a remote cluster, `scratch` is a folder on the workers, and not on this machine."""
        return None if self.scheduler else self.scratch

    @model_validator(mode="after")
    def _scratch_is_local(self) -> Self:
        if self.scratch and not self.scratch.startswith("/"):
            raise wrong_key("scratch", "must be a folder on the workers' own disks, not a URL")
        return self


class Config(Section):
    sources: Annotated[tuple[Source, ...], v.OneOrMany]
    """Files, archives, folders or globs. Earlier ones win; later ones fill voids."""
    target: Target
    """The grid and the heights to make."""
    outputs: Annotated[tuple[Output, ...], v.OneOrMany]
    """Where to write them, all in one pass: .tif, .zarr or .pmtiles."""
    run: Run = Field(default_factory=Run)
    """Where and how the work is done. It never changes the result."""

    @model_validator(mode="after")
    def _lists_are_usable(self) -> Self:
        for key in ("sources", "outputs"):
            if not getattr(self, key):
                raise wrong_key(key, "is empty. List at least one path")
        paths = sorted(output.path.rstrip("/") + "/" for output in self.outputs)
        for outer, inner in pairwise(paths):
            if inner.startswith(outer):
                message = f"two of them are written at {outer[:-1]}. Give each its own path"
                raise wrong_key("outputs", message)
        return self
