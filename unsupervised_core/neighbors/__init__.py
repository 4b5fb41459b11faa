"""Nearest neighbours: a sharded IVF index, and the k-NN graph that is the table `neighbors`.

The index is an inverted file (IVF; Jégou, Douze and Schmid, 2011) with two levels. *Coarse
centroids* divide the vectors among *shards*, each small enough for one task to load. A shard is
divided into *cells* of about 200 rows around a centroid, which are the inverted lists. A query
*probes* only the cells and shards near it. How far it probes is set by one number, the *probe
radius*, which is calibrated on a sample so that the search reaches a target recall. Only the choice
of neighbours is approximate: every reported distance is measured in float32. With each vector the
index keeps a *payload*, the columns that say which item it is, and a search returns those.

How an item gets its neighbours, in a first run (`stage` calls `graph.build_graph`):

1. `tasks.build` trains the coarse centroids on a sample, shuffles the item's vector to the shard
   that owns it, and sorts it into a cell there.
2. `tasks.calibration` finds the true neighbours of a sample, and from those the probe radius.
3. `tasks.search` searches the item's own shard, then the other shards within its range, and merges
   what they found. Within a shard, `kernels.ivf` does the work.
4. `tables` writes the lists, one file for each shard.

Later runs insert and delete rows, and repair the lists that this affects (`graph.update_graph`).

Time grows with the rows, times the cells and shards that a query must probe. Those grow slowly on
clustered data, and approach all of them on structureless data in many dimensions.

Other folders use only these modules, so `graph`, `tables`, `tasks` and `kernels` can change freely:

| Module | Use |
|---|---|
| `stage` | Build or update a run's index and lists. |
| `search`, `item_search` | Search a stored index: for keys and distances, or for described items. |
| `erase` | Take items out of a stored index. |
| `index` | Build an index of any rows, and search it in bulk. |
| `estimator` | `NeighborIndex`, the scikit-learn estimator. |
| `records` | What a manifest records of the index. |
"""
