"""The map: a t-SNE projection of a sample of the items to two or three dimensions.

t-SNE (van der Maaten and Hinton, "Visualizing Data using t-SNE", 2008) is optimised by openTSNE,
from each item's 30 nearest neighbours. These come from an index of the sample alone, so
`--neighbors` has no effect on the map. The sample is drawn by a hash of the items' keys, with a
few items of every cluster, and so changes little from night to night.

On a later night the old items keep their coordinates, and the new ones are placed among them. The
map is fitted anew once fewer than half of its items took part in the last fit. That also happens
after `--refit` or `--no-report`, and when the features, metric, seed or `--map-dims` change.
A map that is only a sample stays as it is on a night that just adds items and keeps the centroids.

Start at `stage`, which starts the work in the background. `tasks` samples each segment and gathers
the sample in one task. That task calls `kernels`, which fits a map or extends one.
"""

SHOWN_NEIGHBORS = 10  # that a click on the map lists
