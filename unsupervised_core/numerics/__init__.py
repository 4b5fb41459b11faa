"""Arrays in, arrays out. No files, no Dask."""
