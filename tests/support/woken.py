"""Imported once by the fork server, so that a run's short life is not spent on imports."""

import s3fs  # noqa: F401
import tilepipe.cluster.execute

import tilepipe.commit.encode
import tilepipe.formats.zarr.metadata  # noqa: F401
from tilepipe.execution.tasks import warm_up

warm_up()
