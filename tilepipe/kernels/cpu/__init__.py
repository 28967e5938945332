"""The CPU back end, whose numba kernels are the twins of the OpenCL ones."""
