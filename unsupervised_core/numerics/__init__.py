"""Array routines that several capabilities share: distances, hash sampling, quantiles, 8-bit
products, threads and Numba's settings. They use no Dask and no files.
"""
