"""The config's device settings, kept here so that workers need not import its libraries."""

from typing import Literal

DeviceChoice = Literal["auto", "gpu", "cpu", "opencl"]
DEVICE_TIMEOUT = 120  # seconds
