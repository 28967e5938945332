"""Reproject elevation models, on GPUs or CPUs, from one machine to a fleet."""

from tilepipe.api import open, plan, run
from tilepipe.core.version import __version__ as __version__
from tilepipe.errors import Refused, TilepipeError

__all__ = ["Refused", "TilepipeError", "open", "plan", "run"]
