"""What a config says of devices. Workers read it here, without the config's libraries."""

from typing import Literal

DeviceChoice = Literal["auto", "gpu", "cpu", "opencl"]
DEVICE_TIMEOUT = 120  # seconds
