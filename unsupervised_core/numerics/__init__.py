"""Array helpers that several capabilities share: no Dask and no files."""
