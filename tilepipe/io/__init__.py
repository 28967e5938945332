"""Bytes in and out: stores, archives, scratch space, locks and the bridge to GDAL."""
