"""The index's Dask graphs. Most steps have one task for each shard, with a shuffle in between.

`shards` divides the rows, and `join` finds their neighbours. `diff` finds what a night changed.
"""
