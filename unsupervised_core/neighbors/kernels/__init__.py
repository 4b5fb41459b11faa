"""The arithmetic of the index. Arrays go in and arrays come out, with no Dask and no files.

- Between shards: `coarse_quantizer` divides the space among them, and `routing` sends many rows to
  the shards that own them or that they should probe.
- Within a shard: `shard` is its layout, `cells` builds it, and `ivf` searches it. `ivf` picks the
  cells to probe, and `scan` compares queries with one cell's rows, which `quantization` has
  rounded to 8 bits. `heaps` keep the nearest. In few dimensions, `kd_tree` replaces `ivf`.
- How far a query probes: `probe_radius` has the rule, and `calibration` chooses its one parameter.
"""
