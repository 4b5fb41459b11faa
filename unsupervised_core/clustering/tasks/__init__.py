"""The Dask graphs."""
