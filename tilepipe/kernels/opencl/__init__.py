"""The OpenCL back end: the .cl files, and the host code that launches them."""
