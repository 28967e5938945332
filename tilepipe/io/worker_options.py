"""Hand this process's storage options to the worker processes that it starts."""

import json
import sys
from datetime import date
from pathlib import PurePath
from typing import Any

from tilepipe.io import location


def fsspec_options() -> dict[str, Any]:
    """Return the S3 options that fsspec has here, which a program may have set in code."""
    fsspec = sys.modules.get("fsspec.config")
    return fsspec.conf.get("s3", {}) if fsspec else {}


def can_send(options: object) -> bool:
    """Return whether options are plain values, unlike a key in bytes or an object of botocore's."""
    return _plain(options) is not None


def options_to_send() -> dict[str, Any]:
    """Return all the options that can be sent, for a worker's `adopt_options`."""
    keyring = {token: sent for token, it in location.keyring.items() if (sent := _plain(it))}
    return {"keyring": keyring, "s3": _plain(fsspec_options())}


def adopt_options(settings: dict[str, Any]) -> None:
    location.keyring.update(settings.get("keyring", {}))
    if settings.get("s3"):
        from fsspec.config import conf

        conf["s3"] = settings["s3"]


def _plain(options: object) -> Any:
    """Return options with their paths and dates as text, or None if JSON cannot carry them."""

    def as_text(value: object) -> str:
        if not isinstance(value, PurePath | date):
            raise TypeError
        return str(value)

    try:
        return json.loads(json.dumps(options, default=as_text))
    except (TypeError, ValueError):
        return None
