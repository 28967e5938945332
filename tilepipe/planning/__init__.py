"""Work out the target grid, its chunks and the rasters that each needs, without pixels or dask."""
