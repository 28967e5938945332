"""Compute short, stable hashes of values."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """Return a hash of JSON-like values.

    Finished outputs store these hashes, so the encoding must never change.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
