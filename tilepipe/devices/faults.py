"""Identify devices, and record their failures."""

import socket
from typing import NamedTuple, Self

from tilepipe.errors import TilepipeError

ALL_DEVICES = "all devices"  # the identity for a fault that occurs while devices are being listed


class DeviceId(NamedTuple):
    """A device id names one physical device, uniquely across the cluster."""

    name: str
    machine: str
    identity: str

    @classmethod
    def here(cls, name: str, identity: str) -> Self:
        """Return the id of a device on this machine."""
        return cls(name, socket.gethostname(), identity)

    @property
    def key(self) -> str:
        return f"{self.machine}/{self.identity}"

    def __str__(self) -> str:
        return f"{self.name} ({self.identity} on {self.machine})"


class Fault(NamedTuple):
    """A fault records why a device failed. Its first three fields are the device's `DeviceId`."""

    name: str
    machine: str
    identity: str
    reason: str
    wrong_numbers: bool = False  # if so, the device's earlier results are suspect too

    @property
    def device_id(self) -> DeviceId:
        return DeviceId(self.name, self.machine, self.identity)


class DeviceFailed(TilepipeError):
    """A device failed during a task, which must be run again on another device."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.fault.device_id}: {self.fault.reason}"


class NoDevice(TilepipeError):
    """The job requires a kind of device that this worker does not have."""
