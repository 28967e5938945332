"""The CPU back end, whose numba kernels do the same arithmetic as the OpenCL ones."""
