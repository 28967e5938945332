"""Whether a worker on another machine sees the files that the client sees."""

import secrets
from collections.abc import Sequence

from tilepipe.commit.staging import Staging
from tilepipe.errors import TilepipeError
from tilepipe.io.entries import File
from tilepipe.io.location import Location
from tilepipe.model.plan import Chunk

_MAX_SAMPLES = 16
_REMEDY = "Mount it at the same path on every worker, or use s3://."


def sample_sources(chunks: Sequence[Chunk]) -> tuple[File, ...]:
    """One file from each folder of sources, or from enough of them."""
    files = {raster.key: raster.files[0].outermost for chunk in chunks for raster in chunk.rasters}
    by_folder = list({file.location.parent: file for file in files.values()}.values())
    return tuple(by_folder[:: len(by_folder) // _MAX_SAMPLES + 1])


def check_paths(sources: Sequence[File], outputs: Sequence[Location]) -> None:
    for source in sources:
        if not (found := source.location.stat()):
            raise TilepipeError(f"{source}: this source is not there. {_REMEDY}")
        if found.version != source.version:
            raise TilepipeError(
                f"{source}: this source is a copy of the client's, or has changed. {_REMEDY}"
            )
    for output in outputs:
        staging, probe = Staging.beside(output), f"probe-{secrets.token_hex(6)}"
        if not staging.claim.stat():
            raise TilepipeError(f"{output}: this output's folder is not there. {_REMEDY}")
        (staging.blobs / probe).write()
        staging.blobs.remove_files([probe])
