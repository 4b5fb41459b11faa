"""The processes that a run starts: its Dask cluster, and the tether that ends them with it."""
