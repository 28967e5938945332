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
    member: str | None = None
    crs: v.Crs | None = None
    nodata: v.Number | None = None
    units: v.Units | None = None
    vertical_crs: v.VerticalCrs | None = None
    operation: str | None = None
    feather: v.Length | None = None
    storage_options: v.StorageOptions = Field(default_factory=dict)


class Run(Section):
    chunk_size: v.ChunkSize = 2048
    device: Annotated[DeviceChoice, v.AnyCase] = "auto"
    device_timeout: v.Count = DEVICE_TIMEOUT
    scheduler: str | None = None
    tls_ca_file: v.Place | None = None
    tls_cert: v.Place | None = None
    tls_key: v.Place | None = None
    workers: v.Count | None = None
    threads: v.Count | None = None
    memory_limit: v.Size | None = None
    scratch: v.Place | None = None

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
    target: Target
    outputs: Annotated[tuple[Output, ...], v.OneOrMany]
    run: Run = Field(default_factory=Run)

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
