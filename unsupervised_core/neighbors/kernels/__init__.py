"""The arithmetic of the index. Arrays go in and arrays come out, with no Dask and no files.

- Between shards: `coarse_quantizer` divides the space among them, `partitioning` decides which
  centroids share one, and `routing` sends many rows to the shards that own them or that they should
  probe. `calibration` chooses how far to probe.
- Within a shard: `ivf` is the index. `cells` trains its centroids, `quantization` rounds rows to 8
  bits, `topk` compares blocks of them and keeps the nearest, and `nn_descent` refines a graph.
  `copies` keeps identical rows out of all that, and `recall` judges a sample.
- In the store: `residuals` are the codes that a stored index holds, and `scan` searches them.
"""
