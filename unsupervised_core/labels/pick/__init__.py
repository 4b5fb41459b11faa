"""Active learning: choose the items whose labels would tell most about all the others.

The method is uncertainty-weighted coverage, as in MaxHerding (Bae et al., 2024), with personalised
PageRank as the similarity. `command` writes the queue, `tasks` draws a pool of candidates from the
segments, and `kernels` explains and does the picking.
"""
