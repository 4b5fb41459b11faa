"""Dask: the cluster, running tasks, the shuffle and the tree reduction."""
