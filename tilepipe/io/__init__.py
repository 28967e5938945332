"""Input and output: stores, archives, scratch space, locks and the interface to GDAL."""
