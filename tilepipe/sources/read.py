"""Read windows of rasters as heights, decoding each of their blocks only once.

A raster is decoded in patches, which are rectangles of whole blocks. The threads of a process share
the latest patches in memory. A patch of wide strips serves a whole row of chunks, so it goes into
scratch instead, where all the machine's processes find it in whatever order they work.
"""

import os
import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.grid import Heights, Window
from tilepipe.core.shared_cache import SharedCache
from tilepipe.errors import notice
from tilepipe.io import gdal
from tilepipe.io.entries import File, is_on_disk, unchanged
from tilepipe.io.extract import relative_names
from tilepipe.io.gdal.mapped import copy_mapped
from tilepipe.io.location import Location
from tilepipe.io.scratch import Scratch
from tilepipe.io.streams import damaged
from tilepipe.kernels.cpu import native
from tilepipe.sources.datasets import DatasetPool
from tilepipe.sources.partial_read import allows_partial, latest_attempt, wait_for_rows
from tilepipe.sources.raster import Raster
from tilepipe.sources.readers import reader_for_driver
from tilepipe.sources.tiff_blocks import Fetched, Stored, TiffBlocks, Undecodable
from tilepipe.sources.unpack import on_disk
from tilepipe.sources.voids import to_heights

MIN_CACHE_BYTES = 64 << 20

_PATCH_SIDE = 512  # a patch has at least as many pixels as a square of this side
_REMOTE_PATCH_SIDE = 256  # since all of a patch is fetched
_MAX_CACHED_WIDTH, _MAX_CACHED_PIXELS = 4096, 4 << 20  # a larger patch goes into scratch
_BAND_PIXELS = 2 << 20  # in a patch that goes into scratch, if its blocks allow
_LAYOUT_BYTES = 32 << 20
_BYTES_PER_DECODED_PIXEL = 12  # in the decoder, as stored, and as a height


class _Layout(NamedTuple):
    """A layout says how a raster's file is best read."""

    patch: tuple[int, int] = (0, 0)  # the shape of a patch, or zeros if windows are read directly
    tiff: TiffBlocks | None = None
    rows: NDArray[np.int64] | None = None  # where each row starts, in a file of plain values
    dtype: np.dtype[Any] = np.dtype(np.float32)  # of those values

    @property
    def uses_scratch(self) -> bool:
        rows, cols = self.patch
        return cols > _MAX_CACHED_WIDTH or rows * cols > _MAX_CACHED_PIXELS

    @property
    def size(self) -> int:
        """Estimate the bytes that this layout keeps in memory."""
        index = 2 * self.tiff.offsets.nbytes if self.tiff else 0
        return 4096 + index + (0 if self.rows is None else self.rows.nbytes)


def may_use_scratch(raster: Raster) -> bool:
    """Return whether reading a raster is likely to leave anything for `WindowReader.release`."""
    return raster.needs_unpacking or raster.grid.width > _MAX_CACHED_WIDTH


class WindowReader:
    """A window reader serves all the threads of one run in one process."""

    def __init__(self, scratch: Scratch, cache_bytes: int = MIN_CACHE_BYTES) -> None:
        self.scratch, self._datasets = scratch, DatasetPool(scratch)
        self._layouts = SharedCache[tuple[str, int], _Layout](_LAYOUT_BYTES, lambda it: it.size)
        self._patches = SharedCache[tuple[str, Window], Heights](cache_bytes, lambda it: it.nbytes)

    def read(self, raster: Raster, window: Window, out: Heights) -> None:
        """Fill `out` with a window of a raster, as heights with NaN for voids."""
        if raster.flipped:
            top, bottom = raster.grid.height - window.bottom, raster.grid.height - window.top
            window, out = window._replace(top=top, bottom=bottom), out[::-1]
        with self._main_file(raster) as file:
            make = partial(map, lambda _: self._layout(raster, file))
            [(_, layout)] = self._layouts.fetch([(raster.key, raster.overview)], make)
            if not any(layout.patch):
                self._read_directly(raster, file, layout, window, out)
            elif layout.uses_scratch:
                self._read_through_scratch(raster, file, layout, window, out)
            else:
                self._read_through_memory(raster, file, layout, window, out)

    def read_partial(
        self, unpack_ids: set[str], raster: Raster, window: Window, out: Heights
    ) -> None:
        """Fill `out` with a window of a raster, without waiting for all of it to be unpacked.

        If the window came from an unfinished attempt, that attempt's name is added to `unpack_ids`.
        """
        scratch = self.scratch
        if allows_partial(raster) and (attempt := wait_for_rows(raster, scratch, window.bottom)):
            path = scratch.draft(raster.key) / next(iter(relative_names(raster.files)))
            if (
                copy_mapped(path, raster.driver, raster.grid.window, window, out)
                and latest_attempt(raster, scratch).name == attempt
            ):
                unpack_ids.add(attempt)
                to_heights(scratch, raster, out, None, out)
                return
        self.read(raster, window, out)

    def release(self, keys: Collection[str]) -> None:
        """Free the scratch space of the rasters with these keys."""
        self._datasets.close(keys)
        self.scratch.release(name for key in keys for name in self.scratch.starting_with(key))

    def close(self) -> None:
        self._datasets.close()

    @contextmanager
    def _main_file(self, raster: Raster) -> Iterator[File]:
        """Yield the file that holds a raster's pixels, which is in scratch if it was unpacked."""
        if raster.needs_unpacking:
            with on_disk(raster, self.scratch) as path:
                yield File(Location(str(path)), path.stat().st_size, "")
            return
        # A remote store serves only the planned version, but a disk must be asked afterwards.
        with unchanged(lambda: filter(is_on_disk, raster.files)):
            yield raster.files[0].outermost

    def _layout(self, raster: Raster, file: File) -> _Layout:
        driver = reader_for_driver(raster.driver).unpacked_driver or raster.driver
        height, width = raster.grid.window.shape
        is_plain = file.size == 2 * height * width and not (raster.masked or raster.overview)
        if driver == "SRTMHGT" and is_plain and is_on_disk(file):
            return _Layout(rows=2 * width * np.arange(height), dtype=np.dtype(">i2"))
        if driver in gdal.RAW_DRIVERS:
            return _Layout()
        if tiff := TiffBlocks.of(raster, file) if driver == "GTiff" else None:
            if is_on_disk(file) and (starts := tiff.row_offsets()) is not None:
                return _Layout(rows=starts, dtype=tiff.dtype)
            rows, cols = tiff.shape
        else:
            with self._datasets.lend(raster, _unpacked(raster, file)) as dataset:
                rows, cols = dataset.block_shape
        is_whole = not (tiff and tiff.is_streamed)
        if is_whole and _BYTES_PER_DECODED_PIXEL * rows * cols > self.scratch.budget.memory / 2:
            notice(
                f"{raster}: each of its blocks of {cols:,} × {rows:,} pixels is decoded whole, "
                "which may take more than `run.memory_limit`. Copy it into tiles, as with "
                "gdal_translate -co TILED=YES."
            )
        side = _PATCH_SIDE if is_on_disk(file) else _REMOTE_PATCH_SIDE
        cols = min(cols * -(-side // cols), width)
        pixels = _BAND_PIXELS if cols > _MAX_CACHED_WIDTH else side**2
        return _Layout((min(rows * -(-pixels // (rows * cols)), height), cols), tiff)

    def _read_directly(
        self, raster: Raster, file: File, layout: _Layout, window: Window, out: Heights
    ) -> None:
        stored: Stored = out
        masked, path = None, _unpacked(raster, file)
        if layout.rows is not None:
            stored = out if layout.dtype == out.dtype else np.empty(window.shape, layout.dtype)
            starts = layout.rows[window.top : window.bottom] + window.left * stored.itemsize
            if not _read_rows(file.location, starts, stored):
                raise damaged(raster.files[0], "it ends before the rows that its header describes")
        elif not (
            path
            and reader_for_driver(raster.driver).can_map(raster)
            and copy_mapped(path, raster.driver, raster.grid.window, window, out)
        ):
            with self._datasets.lend(raster, path) as dataset:
                stored, masked = dataset.read(window)
        to_heights(self.scratch, raster, stored, masked, out)

    def _read_through_memory(
        self, raster: Raster, file: File, layout: _Layout, window: Window, out: Heights
    ) -> None:
        def decode(keys: list[tuple[str, Window]]) -> Iterator[Heights]:
            return self._decoded(raster, file, layout, [patch for _, patch in keys])

        name = _patch_name(raster)
        keys = [(name, patch) for patch in _patches(raster, layout, window)]
        with closing(self._patches.fetch(keys, decode)) as patches:
            for (_, patch), heights in patches:
                out[(patch & window).slices(window)] = heights[(patch & window).slices(patch)]

    def _read_through_scratch(
        self, raster: Raster, file: File, layout: _Layout, window: Window, out: Heights
    ) -> None:
        def fill(patch: Window, folder: Path) -> None:
            write, tiff = Location(str(folder)).store.write, layout.tiff  # type: ignore[attr-defined]
            if tiff and tiff.is_streamed:
                with suppress(Undecodable):
                    pieces = (self._heights(raster, it, None) for it in tiff.stream(file, patch))
                    return write(str(folder / "heights"), pieces)  # type: ignore[no-any-return]
            return write(str(folder / "heights"), self._decoded(raster, file, layout, [patch]))  # type: ignore[no-any-return]

        name, waiting = _patch_name(raster), _patches(raster, layout, window)
        random.Random(window.left).shuffle(waiting)  # neighbours need the same, and share the work
        put_off: set[Window] = set()
        for patch in waiting:  # the loop appends to this list
            key, part = f"{name}-{patch.top}-{patch.left}", patch & window
            if patch not in put_off and not self.scratch.has(key) and self.scratch.is_making(key):
                put_off.add(patch)
                waiting.append(patch)
                continue
            with self.scratch.holding(key, 4 * patch.pixels, partial(fill, patch)) as folder:
                left, top, _, bottom = part.relative_to(patch)
                starts = 4 * (np.arange(top, bottom) * patch.width + left)
                if not _read_rows(
                    Location(str(folder / "heights")), starts, out[part.slices(window)]
                ):
                    raise damaged(raster.files[0], "its copy in `run.scratch` was cut short")

    def _decoded(
        self, raster: Raster, file: File, layout: _Layout, patches: Sequence[Window]
    ) -> Iterator[Heights]:
        """Yield the heights of each patch."""
        tiff, fetched = layout.tiff, Fetched()
        is_ours = tiff is not None and tiff.codec != "" and not tiff.is_streamed
        if tiff and (is_ours or not is_on_disk(file)):
            fetched = tiff.fetch(file, patches)
        for patch in patches:
            if tiff and is_ours:
                with suppress(Undecodable):
                    yield self._heights(raster, tiff.decode(fetched, patch), None)
                    continue
            with self._datasets.lend(raster, _unpacked(raster, file)) as dataset:
                dataset.fetched = fetched
                stored, masked = dataset.read(patch)
            yield self._heights(raster, stored, masked)

    def _heights(self, raster: Raster, stored: Stored, masked: NDArray[np.bool_] | None) -> Heights:
        is_reusable = stored.dtype == np.float32 and stored.flags.c_contiguous
        heights = stored if is_reusable else np.empty(stored.shape, np.float32)
        to_heights(self.scratch, raster, stored, masked, heights)
        return heights


def _unpacked(raster: Raster, file: File) -> Path | None:
    return file.location.path if raster.needs_unpacking else None


def _patch_name(raster: Raster) -> str:
    """Return a name for a raster's heights, since two sources may take one file differently."""
    settings = fingerprint(raster.overview, raster.nodata, raster.scale, raster.offset)
    return f"{raster.key}-{settings}"


def _patches(raster: Raster, layout: _Layout, window: Window) -> list[Window]:
    rows, cols = layout.patch
    return [
        Window(left, top, left + cols, top + rows) & raster.grid.window
        for top in range(window.top - window.top % rows, window.bottom, rows)
        for left in range(window.left - window.left % cols, window.right, cols)
    ]


def _read_rows(file: Location, starts: NDArray[np.int64], into: Stored) -> bool:
    """Read a row of `into` from each of these offsets, and return whether all were whole."""
    read_rows, size = native.load("common")["read_rows"], into.shape[1] * into.itemsize
    with file.wrap_errors("read"):
        descriptor = os.open(file.url, os.O_RDONLY)
    try:
        return read_rows(descriptor, starts, size, into.ctypes.data, into.strides[0]) == len(into)
    finally:
        os.close(descriptor)
