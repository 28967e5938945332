"""This package holds a job's tasks and the loop that submits them. It does not import dask."""
