"""A job's tasks, and the loop that hands them to an executor. Nothing here knows dask."""
