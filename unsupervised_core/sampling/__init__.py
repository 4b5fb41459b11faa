"""Draw a sample that is even over some strata, diverse within each, and free of copies.

The strata, such as the clusters, take turns at giving a random item until there is a pool of
candidates several times the sample's size. Only the pool's vectors are read. Each stratum's share
is then picked from its candidates by farthest-point sampling.

`command` writes the file, `tasks` draws from the segments, and `kernels` has the two algorithms.
"""
