"""The pixel arithmetic, as matching OpenCL and numba kernels behind `interface.Backend`."""
