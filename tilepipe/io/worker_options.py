"""Hand this process's storage options to the worker processes that it starts."""

import json
import sys
from typing import Any

from tilepipe.io import location


def fsspec_options() -> dict[str, Any]:
    """Return the S3 options that fsspec has here, which a program may have set in code."""
    fsspec = sys.modules.get("fsspec.config")
    return fsspec.conf.get("s3", {}) if fsspec else {}


def can_send(options: object) -> bool:
    """Return whether options are plain values, unlike a key in bytes or an object of botocore's."""
    try:
        json.dumps(options)
    except (TypeError, ValueError):
        return False
    return True


def options_to_send() -> dict[str, Any]:
    """Return all the options that can be sent, for a worker's `adopt_options`."""
    keyring = {token: options for token, options in location.keyring.items() if can_send(options)}
    return {"keyring": keyring, "s3": fsspec_options() if can_send(fsspec_options()) else {}}


def adopt_options(settings: dict[str, Any]) -> None:
    location.keyring.update(settings.get("keyring", {}))
    if settings.get("s3"):
        from fsspec.config import conf

        conf["s3"] = settings["s3"]
