"""Wrap the OpenCL back end in a self-test, spot checks, the device lock and the hang watchdog."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilepipe.core.grid import Heights
from tilepipe.core.methods import Method
from tilepipe.core.stages import DEVICE, LOCK_WAIT, add_seconds, stage
from tilepipe.devices.checks import self_test, spot_check
from tilepipe.devices.discover import FoundDevice
from tilepipe.devices.faults import DeviceFailed, Fault
from tilepipe.devices.lock import device_lock
from tilepipe.devices.terrain_checks import terrain_self_test, terrain_spot_check
from tilepipe.devices.watchdog import HangWatchdog
from tilepipe.kernels.interface import Encoded, Launch
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.backend import OpenClBackend
from tilepipe.kernels.opencl.context import DeviceError
from tilepipe.kernels.terrain import TerrainLaunch


class GuardedBackend:
    """This back end raises DeviceFailed at its device's first fault, and on every later call."""

    def __init__(
        self, found: FoundDevice, watchdog: HangWatchdog, faults: dict[str, Fault]
    ) -> None:
        """Open the device. `faults` is the worker's shared record, by `DeviceId.key`.

        This back end adds its device's fault to that record, and refuses to run once one is there.
        """
        self.device_id, self._watchdog, self._faults = found.device_id, watchdog, faults
        self._lock = device_lock(found.identity)
        self._self_test_lock = threading.Lock()
        self._tested: set[Method] = set()
        self._is_terrain_tested = False
        self._launches = itertools.count()
        with self._recording_faults(), watchdog.using(self.device_id):
            self._backend = OpenClBackend(found.handle, self._locked)
        self.device = self._backend.device

    def prepare(self, method: Method) -> None:
        """Build the kernels for `method` and self-test them, unless that has been done."""
        with self._self_test_lock, self._recording_faults():
            if method not in self._tested:
                with self._watchdog.using(self.device_id):
                    self._backend.prepare(method)
                with stage("self-test"):
                    self._fail_if_wrong("its self-test", self_test(self._backend, method))
                self._tested.add(method)

    def allocate(self, shape: tuple[int, int]) -> Heights:
        with self._recording_faults():
            return self._backend.allocate(shape)

    def encode(self, levels: Levels, nodata: float) -> Encoded | None:
        with self._recording_faults(sampled=True):
            return self._backend.encode(levels, nodata)

    def terrain(self, launch: TerrainLaunch) -> None:
        with self._self_test_lock, self._recording_faults():
            if not self._is_terrain_tested:
                with self._watchdog.using(self.device_id):
                    self._backend.terrain_kernel()
                with stage("self-test"):
                    self._fail_if_wrong("its self-test", terrain_self_test(self._backend))
                self._is_terrain_tested = True
        with self._recording_faults():
            self._backend.terrain(launch)
        with stage("spot check"):
            self._fail_if_wrong("a spot check", terrain_spot_check(launch, next(self._launches)))

    def warp(self, launch: Launch) -> None:
        self.prepare(launch.sampling.method)
        with self._recording_faults():
            self._backend.warp(launch)
        with stage("spot check"):
            self._fail_if_wrong("a spot check", spot_check(launch, next(self._launches)))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the device lock with the watchdog running, and record how long each stage takes."""
        with ExitStack() as stack:
            with stage(LOCK_WAIT):
                stack.enter_context(self._lock)
            self._raise_if_failed()  # it may have failed while this thread waited
            before = dict(self._backend.context.seconds)
            with stage(DEVICE), self._watchdog.using(self.device_id):
                yield
            for name, seconds in self._backend.context.seconds.items():
                add_seconds(name, seconds - before[name])

    @contextmanager
    def _recording_faults(self, *, sampled: bool = False) -> Iterator[None]:
        """Record a DeviceError as the device's fault, and raise DeviceFailed in its place.

        `sampled` means that only a sample of the call's results is checked. A failed check then
        makes earlier results suspect too, which an error from the driver does not.
        """
        self._raise_if_failed()
        try:
            yield
        except DeviceError as error:
            reason = str(error).removeprefix(f"{self.device_id.name}: ")
            self._fail(reason, wrong_numbers=sampled and not error.__cause__)

    def _fail_if_wrong(self, test: str, finding: str | None) -> None:
        if finding:
            self._fail(f"it failed {test}: {finding}.", wrong_numbers=True)

    def _fail(self, reason: str, *, wrong_numbers: bool) -> None:
        if wrong_numbers or self.device_id.key not in self._faults:
            self._faults[self.device_id.key] = Fault(*self.device_id, reason, wrong_numbers)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if fault := self._faults.get(self.device_id.key):
            raise DeviceFailed(fault)
