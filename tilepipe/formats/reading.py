"""What the formats share in reading a finished output back, and in proving it unchanged."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights
from tilepipe.core.output_spec import Surface
from tilepipe.core.process_setup import usable_cores
from tilepipe.errors import TilepipeError
from tilepipe.io.location import Location

Item = TypeVar("Item")
Result = TypeVar("Result")

# A tile's level, row and column, and its heights or what is wrong with it.
Stored = tuple[int, int, int, Heights | str]

# A seal is the CRC-32 of the very bytes that hold it, taken while its digits are zeros.
UNSEALED = "tilepipe-crc32:00000000"
_SEAL = re.compile(rb"tilepipe-crc32:[0-9a-f]{8}")
_MOST_THREADS = 16


def sealed(data: bytes) -> bytes:
    blank = _SEAL.sub(UNSEALED.encode(), data, count=1)
    return _SEAL.sub(b"tilepipe-crc32:%08x" % zlib.crc32(blank), blank, count=1)


def is_sealed(data: bytes) -> bool:
    return bool(_SEAL.search(data)) and sealed(data) == data


def as_heights(stored: NDArray[Any], surface: Surface) -> Heights:
    heights = stored.astype(np.float32)
    heights[stored == stored.dtype.type(surface.nodata)] = np.nan
    return heights


def sound(file: Location, tile: Heights | str) -> Heights:
    if isinstance(tile, str):
        raise TilepipeError(f"{file}: {tile}.")
    return tile


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with a few results made ahead."""
    threads = min(usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
