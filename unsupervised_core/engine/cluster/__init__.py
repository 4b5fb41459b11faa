"""The processes that a run starts: its Dask cluster, and the tether that ends them with it."""

# For processes of our own. Python's threshold spends a quarter of the imports' time on cycles.
GC_THRESHOLD = 50_000
