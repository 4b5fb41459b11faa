"""Draw a sample that is even over some strata, diverse within each, and free of copies.

Random items are drawn round-robin from the strata, such as the clusters, until the pool of
candidates is several times the sample's size. Only the pool's vectors are read. Each stratum's
quota is then picked from its candidates by farthest-point sampling.

`command` writes the file, `tasks` draws from the segments, and `kernels` has the two algorithms.
"""
