"""Run jobs on dask, with a cluster on this machine or a remote one."""
