"""Decorators that compile with numba, with the settings that all CPU kernels share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math beyond fused multiply-add: NaN marks voids, and sums must keep their order.
_njit = partial(numba.njit, nogil=True, cache=True, error_model="numpy", fastmath={"contract"})


def kernel(function: Function) -> Function:
    return cast(Function, _njit(function))


def inlined(function: Function) -> Function:
    """Compile a small helper to be inlined, since a call would keep a loop from vectorising."""
    return cast(Function, _njit(function, forceinline=True))
