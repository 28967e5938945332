"""Open a worker's back ends when they are first needed, and keep them from job to job."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from tilepipe.core.choices import DeviceChoice
from tilepipe.devices.discover import FoundDevice, find_devices
from tilepipe.devices.faults import ALL_DEVICES, DeviceFailed, DeviceId, Fault, NoDevice
from tilepipe.devices.lock import reserve_device
from tilepipe.devices.watchdog import HangWatchdog

if TYPE_CHECKING:
    from tilepipe.core.methods import Method
    from tilepipe.devices.guard import GuardedBackend
    from tilepipe.kernels.interface import Backend


class BackendPool:
    """A pool gives a worker's tasks their back end, and avoids devices that have failed."""

    def __init__(self, watchdog: HangWatchdog | None = None) -> None:
        self.watchdog = watchdog or HangWatchdog()
        self.faults: dict[str, Fault] = {}  # by `DeviceId.key`
        self._lock = threading.RLock()
        self._reservations = ExitStack()
        self._found: dict[DeviceChoice, list[FoundDevice]] = {}
        self._opened: dict[str, GuardedBackend] = {}

    def quarantine(self, faults: Iterable[Fault]) -> None:
        """Stop using the devices that these faults name."""
        for fault in faults:
            self.faults.setdefault(fault.device_id.key, fault)

    def devices(self, choice: DeviceChoice) -> list[FoundDevice]:
        """Return the devices that `choice` allows and that are not quarantined."""
        drivers = DeviceId.here("OpenCL", ALL_DEVICES)
        if drivers.key in self.faults:
            return []
        with self._lock:
            if choice not in self._found:
                with self.watchdog.using(drivers):
                    self._found[choice] = find_devices(choice)
            return [each for each in self._found[choice] if each.device_id.key not in self.faults]

    def backend(self, choice: DeviceChoice, method: Method) -> Backend:
        """Return a back end that is ready to run `method`.

        A device that fails to open or to pass its self-test is added to `faults`, and the next is
        tried. If none is left, this returns the CPU back end, or raises NoDevice if `choice`
        forbids that.
        """
        while choice != "cpu" and (devices := self.devices(choice)):
            with suppress(DeviceFailed):
                guarded = self._open_one_of(devices)
                guarded.prepare(method)
                return guarded
        if choice == "gpu" or (choice == "opencl" and self._found.get(choice) == []):
            kind = "GPU" if choice == "gpu" else "device"
            raise NoDevice(
                f"run.device: `{choice}` needs an OpenCL {kind}, and no worker has one. "
                "Install the device's OpenCL driver, or set `device: auto` to use the CPU."
            )
        from tilepipe.kernels.cpu.backend import CpuBackend

        return CpuBackend()

    def device_id(self, backend: Backend) -> DeviceId:
        """Return the id of the device that a back end from this pool runs on."""
        device_ids = (each.device_id for each in list(self._opened.values()) if each is backend)
        return next(device_ids, None) or DeviceId.here(backend.device.name, "cpu")

    def close(self) -> None:
        """Drop the open back ends, and release this worker's device reservations."""
        self._opened.clear()
        self._reservations.close()

    def _open_one_of(self, devices: list[FoundDevice]) -> GuardedBackend:
        """Return the open back end of one of `devices`, reserving and opening one if need be."""
        from tilepipe.devices.guard import GuardedBackend

        identities = [device.identity for device in devices]
        with self._lock:
            if not self._opened.keys() & identities:
                device = devices[reserve_device(identities, self._reservations)]
                self._opened[device.identity] = GuardedBackend(device, self.watchdog, self.faults)
            return next(self._opened[each] for each in identities if each in self._opened)
