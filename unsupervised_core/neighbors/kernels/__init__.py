"""Arrays in, arrays out: no Dask and no files."""
