"""Dask: map a numerics step over chunks, then reduce."""
