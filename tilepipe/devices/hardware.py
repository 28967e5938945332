"""Explain why a GPU that Linux can see is not among the OpenCL devices, and how to fix that."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class _Vendor(NamedTuple):
    name: str
    drivers: tuple[str, ...]  # Linux kernel modules
    nodes: str  # a glob of device files below /dev
    docker_flags: str
    runtime: str
    hiding_vars: tuple[str, ...] = ()  # environment variables that hide devices


_VENDORS = {
    "0x10de": _Vendor(
        "NVIDIA",
        ("nvidia",),
        "nvidia[0-9]*",
        "--gpus all",
        "NVIDIA's compute libraries (libnvidia-opencl.so.1) at the kernel driver's version; "
        "a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        ("CUDA_VISIBLE_DEVICES",),
    ),
    "0x1002": _Vendor(
        "AMD",
        ("amdgpu",),
        "kfd",
        "--device /dev/kfd --device /dev/dri",
        "ROCm's OpenCL runtime (rocm-opencl-icd on Debian and Ubuntu)",
        ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    "0x8086": _Vendor(
        "Intel",
        ("i915", "xe"),
        "dri/renderD*",
        "--device /dev/dri",
        "Intel's OpenCL runtime (intel-opencl-icd on Debian and Ubuntu)",
    ),
}


def unusable_gpus(
    drivers_in_use: str, root: Path = Path("/"), environment: Mapping[str, str] = os.environ
) -> list[str]:
    """Return advice for each vendor that has a GPU here but is not named in `drivers_in_use`."""
    bound: dict[_Vendor, set[str]] = {}
    for card in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor = _VENDORS.get((card / "vendor").read_text().strip())
        # These PCI classes are display controllers and processing accelerators.
        if vendor and (card / "class").read_text().startswith(("0x03", "0x12")):
            bound.setdefault(vendor, set()).add((card / "driver").resolve().name)
    # Some sandboxes show no PCI bus.
    if any(root.glob(f"dev/{(nvidia := _VENDORS['0x10de']).nodes}")):
        bound.setdefault(nvidia, set()).update(nvidia.drivers)
    return [
        f"An {vendor.name} GPU is here, but {_problem(vendor, drivers, root, environment)}"
        for vendor, drivers in bound.items()
        if vendor.name.lower() not in drivers_in_use.lower()
    ]


def _problem(vendor: _Vendor, drivers: set[str], root: Path, environment: Mapping[str, str]) -> str:
    if not drivers.intersection(vendor.drivers):
        return (
            f"the kernel's `{vendor.drivers[0]}` driver does not have it. Install it, and restart."
        )
    if not (nodes := sorted(root.glob(f"dev/{vendor.nodes}"))):
        return f"/dev/{vendor.nodes} is missing. Start a container with `{vendor.docker_flags}`."
    if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return f"you may not open {nodes[0]}. Join the group that owns it, and log in again."
    if var := next((name for name in vendor.hiding_vars if name in environment), None):
        return f"{var}={environment[var]!r} may hide it. Unset that."
    return f"OpenCL does not list it. Install {vendor.runtime}."
