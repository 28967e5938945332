"""Short, stable names for values."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """A digest of JSON-like values. Finished outputs hold these, so the encoding is frozen."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
