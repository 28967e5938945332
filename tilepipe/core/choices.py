"""Choices in the config that workers need too. They are here so that no worker imports pydantic."""

from typing import Literal

DeviceChoice = Literal["auto", "gpu", "cpu", "opencl"]
DEVICE_TIMEOUT = 120  # seconds

STEPS_PER_METRE = {"terrarium": 256, "mapbox": 10}
