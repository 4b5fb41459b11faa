"""Nearest neighbours: a sharded IVF index, and the k-NN graph that is the table `neighbors`.

The index is an inverted file (IVF; Jégou, Douze and Schmid, 2011) with two levels. *Coarse
centroids* divide the vectors among *shards*, each small enough for one task to load. A shard is
divided into *cells* of about 256 rows around a centroid, which are the inverted lists. A query
*probes* only the cells and shards near it, in 8-bit arithmetic. How many it probes is calibrated on
a sample, so that the search reaches a target recall: `nprobe` counts the cells, and `probe_radius`
bounds the shards. Only the choice of neighbours is approximate: every reported distance is
measured on the float32 vectors.

How an item gets its neighbours, in a first run (`stage` calls `graph.build_graph`):

1. `tasks.shards` trains the coarse centroids on a sample, and shuffles the item's vector to the
   shard that owns it.
2. `kernels.ivf` puts it in a cell there, and compares it with the rows of its few nearest cells.
   `kernels.nn_descent` then compares it with its neighbours' neighbours.
3. If it lies near the border of its shard, `tasks.join` sends it to the shards beyond, and merges
   what they find into its list.
4. `graph` writes the lists, one file for each shard, and the shards' 8-bit codes.

On a later night, `stage` calls `graph.update_graph`. `tasks.diff` finds the new items, which join a
second, small index, the *delta*. `search` gives each its list from the stored codes of both. Older
lists name it only after the next build.

Time grows with the rows, times the cells and shards that a query must probe. Those grow slowly on
clustered data, and approach all of them on structureless data in many dimensions.

Other folders use only these modules:

| Module | Use |
|---|---|
| `stage` | Build or update a run's index and lists. |
| `search`, `item_search` | Search a stored index: for keys, or for items (with `resident`). |
| `erase` | Take items out of a stored index. |
| `index` | Index any rows, and search them in bulk. |
| `estimator` | `NeighborIndex`, the scikit-learn estimator. |
| `records` | What a manifest records of the index. |
"""
