"""The arithmetic of clustering. Arrays go in and arrays come out, with no Dask and no files.

- Assigning rows: `centroids`, with the fast filter of `shortlist`.
- k-means on a sample in memory: `kmeans`, built on `quantized_sample`, `hartigan` and `relocation`.
- Passes over all rows: `lloyd` for k-means, and `competitive`. `online` learns from a stream.
- The number of clusters: `choose_k`, with `silhouette`, `null_models`, `separation` and
  `repeated_rows`. `propagation` smooths vectors and votes on labels over the k-NN graph.
- `themes` groups clusters, and `pinned` keeps those that people have merged or split.
- From run to run: `swaps` updates the centroids, and `id_matching` carries the ids over.
- `exemplars` picks the members that show what a cluster is.
"""
