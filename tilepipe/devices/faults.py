"""What is held against a device."""

import socket
from typing import NamedTuple, Self

from tilepipe.errors import TilepipeError

ALL_DEVICES = "all devices"  # the identity of a fault that came before any could be told apart


class DeviceId(NamedTuple):
    """One physical device, as the whole cluster knows it."""

    name: str
    machine: str
    identity: str

    @classmethod
    def here(cls, name: str, identity: str) -> Self:
        return cls(name, socket.gethostname(), identity)

    @property
    def key(self) -> str:
        return f"{self.machine}/{self.identity}"

    def __str__(self) -> str:
        return f"{self.name} ({self.identity} on {self.machine})"


class Fault(NamedTuple):
    name: str
    machine: str
    identity: str
    reason: str
    wrong_numbers: bool = False  # so what it did before is suspect too

    @property
    def device_id(self) -> DeviceId:
        return DeviceId(self.name, self.machine, self.identity)


class DeviceFailed(TilepipeError):
    """The task is to be done again, on another device."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.fault.device_id}: {self.fault.reason}"


class NoDevice(TilepipeError):
    """The job insists on a kind of device that this worker lacks."""
