"""Clustering: k-means or competitive learning, the choice of k, themes, ids that last, and names.

k-means gives the least inertia. It takes its early steps on a sample, by Hartigan's method from
k-means++ seeds, and finishes with Lloyd's passes over all chunks. Competitive learning with a
conscience goes on from there to clusters of even size. `--clusters auto` chooses k on a sample, and
then lets each item's neighbours vote on its cluster. A later run keeps the last run's centroids
while little has changed. Otherwise it refreshes them beside a fresh fit to a sample, within a
budget of changed ids. After any fit, a cluster takes the old id with which it shares most members.

Start reading at `stage`, which takes a run through these steps:

1. Unless the centroids stay, `tasks.centroids` decides between a fresh fit (`tasks.fit`) and a
   refresh (`tasks.warm_start`), and runs it.
2. `tasks.assignment` assigns each segment's items, perhaps after `tasks.vote`, and adds up what the
   tables say of them.
3. `kernels.id_matching` gives the clusters their ids, and `tasks.themes` groups them.
4. `tables` writes `changes` and `sizes`, and `records` has the manifest's section.

`model` places new rows in a stored run's clusters.
`reshape` merges and splits clusters, and `names` is a stage of its own. `estimator` has `KMeans`
and `CompetitiveLearning`, which call the same `tasks.fit` on a NumPy or Dask array.
"""
