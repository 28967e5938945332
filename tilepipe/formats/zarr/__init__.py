"""Sharded, multiscale Zarr v3."""
