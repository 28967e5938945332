"""Make the two slow calls that initialise an OpenCL driver, through ctypes.

pyopencl would hold the GIL for the half second that they take, and block the worker's imports.
"""

from ctypes import CDLL, byref, c_int, c_uint, c_void_p

import pyopencl as cl

_loader = CDLL(cl._cl.__file__)  # its symbols include those of whichever loader it is linked to
_loader.clCreateContext.restype = c_void_p


def platforms() -> list[cl.Platform]:
    _loader.clGetPlatformIDs(0, None, byref(c_uint()))
    return list(cl.get_platforms())


def new_context(device: cl.Device) -> cl.Context:
    devices, status = c_void_p(device.int_ptr), c_int()
    handle = _loader.clCreateContext(None, 1, byref(devices), None, None, byref(status))
    if status.value:
        raise cl.RuntimeError(f"clCreateContext failed with status {status.value}")
    return cl.Context.from_int_ptr(handle, retain=False)
