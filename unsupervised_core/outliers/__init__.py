"""Outlier scores: the mean distance from an item to its ten nearest neighbours.

This is the k-NN distance score (Angiulli and Pizzuti, "Fast Outlier Detection in High Dimensional
Spaces", 2002), with one change. Near-identical items, such as a flood of one error message, would
mask each other, so an item's own micro-cluster is left out of its neighbours. The flood then scores
as one such message would, and copies of an ordinary item stay ordinary.

`kernels` has the rules, and is the place to start. `tasks` applies them to the table `neighbors`,
and to the vectors where a micro-cluster is larger than a neighbour list. The stage `inspect`, in
`duplicates`, calls those tasks during its own pass over that table. An old item's score changes
only with its neighbour list, so it may lag behind new items until the graph is rebuilt.
"""
