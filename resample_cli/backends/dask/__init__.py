"""Out-of-core computation on a table whose partitions are stored on the workers of dask.distributed."""
