"""Reuse the memory of large arrays, since getting fresh pages costs more than filling them."""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=np.generic)
Block = NDArray[np.uint8]

_SMALLEST = 1 << 20  # bytes; malloc already reuses smaller allocations


class Pool:
    """A pool allocates arrays from reusable blocks, whose sizes are powers of two.

    It never frees a block, because allocating one is slow, above all in pinned memory.
    """

    def __init__(
        self, make: Callable[[int], Block] = lambda size: np.empty(size, np.uint8)
    ) -> None:
        self._make = make
        self._free: dict[int, deque[Block]] = defaultdict(deque)

    def empty(self, shape: tuple[int, ...], dtype: type[Item]) -> NDArray[Item]:
        """Return an uninitialised array, whose block is reused once its last view is gone."""
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        block = self._take(1 << (size - 1).bit_length())
        lease = np.frombuffer(block.data, dtype, count)
        weakref.finalize(lease, self._free[len(block)].append, block).atexit = False
        return lease.reshape(shape)

    def _take(self, size: int) -> Block:
        for block_size in (size, 2 * size, 4 * size):
            with suppress(IndexError):  # no lock: finalizers run in any thread, at any moment
                return self._free[block_size].pop()
        return self._make(size)
