"""The index's Dask graphs. Most steps have one task for each shard, with a shuffle in between.

`build`, `calibration` and `search` make a new index and its lists, in that order. `diff`, `update`
and `update_shard` bring the last run's up to date.
"""
