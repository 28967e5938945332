"""Wrap an OpenCL device's context, and its command queue, in which every command is checked."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tilepipe.core.grid import Heights, Window
from tilepipe.core.log import ignoring_warnings
from tilepipe.errors import TilepipeError
from tilepipe.kernels.opencl.driver import new_context
from tilepipe.kernels.pool import Block, Pool

Kernels = dict[str, cl.Kernel]
Lock = Callable[[], AbstractContextManager[None]]

POISON = 2**32 - 1  # marks unwritten output: a NaN that no kernel writes, and the largest uint32


class DeviceError(TilepipeError):
    """A device failed, or cannot be trusted."""


class Context:
    """A context holds one device's programs and buffers, and a worker's threads all share it."""

    def __init__(self, device: cl.Device, lock: Lock) -> None:
        """Open the device. `lock` excludes every other user of it."""
        self.device, self.name = device, device.name.strip()
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        self.largest_buffer: int = device.max_mem_alloc_size  # bytes
        self.pool = Pool(self._allocate_pinned) if self.is_gpu else Pool()
        self.buffers: dict[str, cl.Buffer] = {}
        self.seconds = {"kernels": 0.0, "copies": 0.0}  # by the device's own clock
        self._lock, self._build_lock = lock, threading.Lock()
        self._programs: dict[tuple[str, ...], Kernels] = {}
        with self._as_device_error():
            self.handle = new_context(device)
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self.queue = cl.CommandQueue(self.handle, properties=timed)
            self._mapping_queue = cl.CommandQueue(self.handle)

    def kernels(self, file: str, constants: Mapping[str, int | float]) -> Kernels:
        """Return the kernels of a .cl file by name, building it once for each set of `constants`.

        A kernel object holds its arguments, so launch it only through a `LockedQueue`.
        """
        options = [f"-D{k}={v}{'f' * isinstance(v, float)}" for k, v in constants.items()]
        key = (file, *options)
        with self._build_lock, self._as_device_error():
            if key not in self._programs:
                text = files(__package__).joinpath(file).read_text()
                # NVIDIA's build log is never empty. Tests check it for warnings about our code.
                with ignoring_warnings(category=cl.CompilerWarning):
                    program = cl.Program(self.handle, text).build(["-cl-std=CL1.2", *options])
                self._programs[key] = {each.function_name: each for each in program.all_kernels()}
            return self._programs[key]

    @contextmanager
    def locked_queue(self) -> Iterator["LockedQueue"]:
        """Lock the device and yield its queue. Wait for every command before unlocking it."""
        with self._lock(), self._as_device_error():
            queue = LockedQueue(self)
            yield queue
            queue.wait()

    def _allocate_pinned(self, size: int) -> Block:
        """Allocate pinned memory, which a GPU copies eight times as fast and without the CPU."""
        if size > self.largest_buffer:
            return np.empty(size, np.uint8)
        with self._as_device_error():
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            buffer = cl.Buffer(self.handle, flags, size)
            access = cl.map_flags.WRITE_INVALIDATE_REGION
            block, _ = cl.enqueue_map_buffer(
                self._mapping_queue, buffer, access, 0, (size,), np.dtype(np.uint8)
            )
        return np.asarray(block)

    @contextmanager
    def _as_device_error(self) -> Iterator[None]:
        """Turn pyopencl's errors into a DeviceError that names the device and a remedy."""
        try:
            yield
        except cl.Error as error:
            remedy = "Check its driver, or set `run.device: cpu`."
            raise DeviceError(f"{self.name}: {error}\n{remedy}") from error


class LockedQueue:
    """This is the command queue of a device whose lock is held.

    Commands run in order and asynchronously. Their results are ready only after `wait`.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._queue = context, context.queue
        self._events: list[tuple[str, cl.Event]] = []

    def buffer(self, name: str, size: int) -> cl.Buffer:
        """Return the device buffer of this name, with at least `size` bytes.

        Allocating on a device is slow, so a buffer is kept, and replaced only by a larger one.
        """
        buffers, largest = self._context.buffers, self._context.largest_buffer
        if size > largest:
            raise DeviceError(
                f"{self._context.name}: this job needs a buffer of {size / 1e6:.0f} MB, and the "
                f"device allows {largest / 1e6:.0f} MB. Set `run.device: cpu`."
            )
        if name not in buffers or buffers[name].size < size:
            buffers[name] = cl.Buffer(self._context.handle, cl.mem_flags.READ_WRITE, max(size, 4))
        return buffers[name]

    def filled(self, name: str, words: int, value: int) -> cl.Buffer:
        """Return the named buffer, with its first `words` 32-bit words set to `value`."""
        buffer, pattern = self.buffer(name, 4 * words), np.array([value], np.uint32)
        self._copied(cl.enqueue_fill_buffer(self._queue, buffer, pattern, 0, 4 * words))
        return buffer

    def uploaded(self, name: str, array: NDArray[Any]) -> cl.Buffer:
        """Return the named buffer, with `array` copied to its start."""
        buffer = self.buffer(name, array.nbytes)
        if array.size:
            self._copy(buffer, array)
        return buffer

    def download(self, buffer: cl.Buffer, into: NDArray[Any], offset: int = 0) -> None:
        if into.size:
            self._copy(into, buffer, src_offset=offset)

    def download_part(self, buffer: cl.Buffer, into: Heights, part: Window) -> None:
        """Copy the window `part` from a buffer that has the same layout as `into`."""
        corner, pitches = (4 * part.left, part.top), into.strides[:1]
        self._copy(
            into,
            buffer,
            buffer_origin=corner,
            host_origin=corner,
            region=(4 * part.width, part.height),
            buffer_pitches=pitches,
            host_pitches=pitches,
        )

    def launch(
        self, kernel: cl.Kernel, items: tuple[int, ...], group: tuple[int, ...], *arguments: Any
    ) -> None:
        """Enqueue a kernel over `items`, rounded up to whole groups. See `group_shape`."""
        whole = tuple(count + -count % size for count, size in zip(items, group, strict=True))
        self._events.append(("kernels", kernel(self._queue, whole, group, *arguments)))

    def group_shape(self, kernel: cl.Kernel, *group: int) -> tuple[int, ...]:
        """Return the work-group shape `group`, shrunk to powers of two that the device allows."""
        device = self._context.device
        room = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        sizes = []
        for wanted, most in zip(group, device.max_work_item_sizes, strict=False):
            sizes.append(1 << min(wanted, most, room).bit_length() - 1)
            room //= sizes[-1]
        return tuple(sizes)

    def wait(self) -> None:
        """Wait for all commands and record their times. Raise if one did not complete."""
        self._queue.finish()
        events, self._events = self._events, []
        for kind, event in events:
            if event.command_execution_status != cl.command_execution_status.COMPLETE:
                raise DeviceError(f"{self._context.name}: one of its {kind} did not complete.")
            self._context.seconds[kind] += (event.profile.end - event.profile.start) / 1e9

    def _copy(self, to: Any, source: Any, **where: Any) -> None:
        self._copied(cl.enqueue_copy(self._queue, to, source, is_blocking=False, **where))

    def _copied(self, event: cl.Event) -> None:
        self._events.append(("copies", event))
