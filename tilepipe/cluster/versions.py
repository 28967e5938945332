"""Tasks are pickled, so every process of a cluster needs the same tilepipe."""

import pkgutil
from functools import partial

from tilepipe.core.version import __version__

# It takes no tilepipe to unpickle this.
ASK_VERSION = partial(pkgutil.resolve_name, "tilepipe:__version__")


def version_mismatch(answer: object) -> str | None:
    """`answer` is what `ASK_VERSION` returned or raised."""
    if answer == __version__:
        return None
    has = f"tilepipe {answer}" if isinstance(answer, str) else "no tilepipe that it can import"
    return f"it has {has}, and this client has {__version__}. Install the same version on both."
