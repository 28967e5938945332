"""Find the OpenCL devices of this machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tilepipe.core.choices import DeviceChoice
from tilepipe.devices.faults import DeviceId

if TYPE_CHECKING:
    import pyopencl as cl

_GPU_NODES = ("nvidia[0-9]*", "dri/renderD*", "kfd", "dxg")
_ICD_VAR = "OCL_ICD_FILENAMES"
_NVIDIA_DRIVER = "libnvidia-opencl.so.1"  # it honours CUDA_VISIBLE_DEVICES itself


@dataclass(frozen=True, slots=True)
class FoundDevice:
    handle: cl.Device
    identity: str  # the same in every process on this machine
    is_gpu: bool
    device_id: DeviceId


def might_have_device(choice: DeviceChoice) -> bool:
    """Return False if `find_devices` would certainly find nothing. This loads no driver."""
    if choice != "auto":
        return choice != "cpu"
    nodes = (node for pattern in _GPU_NODES for node in Path("/dev").glob(pattern))
    return sys.platform != "linux" or any(nodes) or _ICD_VAR in os.environ


def find_devices(choice: DeviceChoice) -> list[FoundDevice]:
    """Return the devices that `choice` allows, each once, and only the GPUs if there are any."""
    if not might_have_device(choice):
        return []
    import pyopencl as cl

    from tilepipe.kernels.opencl.driver import platforms

    found: dict[str, FoundDevice] = {}
    with _loader_environment(), suppress(cl.LogicError):  # raised when there is no platform
        for platform in platforms():
            with suppress(cl.Error):  # a driver without its hardware
                for number, device in enumerate(platform.get_devices()):
                    identity = _pci_address(device) or f"{platform.name} {number}"
                    is_gpu = bool(device.type & cl.device_type.GPU)
                    device_id = DeviceId.here(device.name.strip(), identity)
                    found.setdefault(identity, FoundDevice(device, identity, is_gpu, device_id))
    gpus = [device for device in found.values() if device.is_gpu]
    return gpus or (list(found.values()) if choice == "opencl" else [])


def loader_settings() -> dict[str, str]:
    """Return the environment variables that OpenCL's ICD loader needs. It reads them only once."""
    if _ICD_VAR in os.environ:
        return {} if os.environ[_ICD_VAR] else {_ICD_VAR: os.devnull}  # it can crash on ""
    # Cloud hosts and containers often have NVIDIA's driver, but no .icd file that names it.
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    return {} if any(vendors.glob("*nvidia*.icd")) else {_ICD_VAR: _NVIDIA_DRIVER}


@contextmanager
def _loader_environment() -> Iterator[None]:
    """Apply `loader_settings` temporarily, in case this process was started without them."""
    added = (settings := loader_settings()).keys() - os.environ.keys()
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in added:  # or `might_have_device` would think that the user set it
            del os.environ[name]


def _pci_address(device: cl.Device) -> str | None:
    """Return the device's PCI address, if known. It identifies a GPU that two platforms list."""
    if "cl_nv_device_attribute_query" in device.extensions:
        return f"pci {device.pci_domain_id_nv}:{device.pci_bus_id_nv}:{device.pci_slot_id_nv}"
    if "cl_amd_device_attribute_query" in device.extensions:
        return f"pci {device.topology_amd.bus}:{device.topology_amd.device}"
    return None
