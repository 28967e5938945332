"""Explain why a GPU that Linux can see is not among the OpenCL devices, and how to fix that."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class _Maker(NamedTuple):
    name: str
    drivers: tuple[str, ...]  # Linux kernel modules
    nodes: str  # a glob of device files below /dev
    in_containers: str
    runtime: str
    masks: tuple[str, ...] = ()  # environment variables that hide devices


_MAKERS = {
    "0x10de": _Maker(
        "NVIDIA",
        ("nvidia",),
        "nvidia[0-9]*",
        "--gpus all",
        "NVIDIA's compute libraries (libnvidia-opencl.so.1) at the kernel driver's version; "
        "a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        ("CUDA_VISIBLE_DEVICES",),
    ),
    "0x1002": _Maker(
        "AMD",
        ("amdgpu",),
        "kfd",
        "--device /dev/kfd --device /dev/dri",
        "ROCm's OpenCL runtime (rocm-opencl-icd on Debian and Ubuntu)",
        ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    "0x8086": _Maker(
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
    bound: dict[_Maker, set[str]] = {}
    for card in sorted(root.glob("sys/bus/pci/devices/*")):
        maker = _MAKERS.get((card / "vendor").read_text().strip())
        # These PCI classes are display controllers and processing accelerators.
        if maker and (card / "class").read_text().startswith(("0x03", "0x12")):
            bound.setdefault(maker, set()).add((card / "driver").resolve().name)
    # Some sandboxes show no PCI bus.
    if any(root.glob(f"dev/{(nvidia := _MAKERS['0x10de']).nodes}")):
        bound.setdefault(nvidia, set()).update(nvidia.drivers)
    return [
        f"An {maker.name} GPU is here, but {_obstacle(maker, drivers, root, environment)}"
        for maker, drivers in bound.items()
        if maker.name.lower() not in drivers_in_use.lower()
    ]


def _obstacle(maker: _Maker, drivers: set[str], root: Path, environment: Mapping[str, str]) -> str:
    if not drivers.intersection(maker.drivers):
        return (
            f"the kernel's `{maker.drivers[0]}` driver does not have it. Install it, and restart."
        )
    if not (nodes := sorted(root.glob(f"dev/{maker.nodes}"))):
        return f"/dev/{maker.nodes} is missing. Start a container with `{maker.in_containers}`."
    if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return f"you may not open {nodes[0]}. Join the group that owns it, and log in again."
    if mask := next((name for name in maker.masks if name in environment), None):
        return f"{mask}={environment[mask]!r} may hide it. Unset that."
    return f"OpenCL does not list it. Install {maker.runtime}."
