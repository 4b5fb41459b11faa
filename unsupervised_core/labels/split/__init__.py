"""A stratified group split into train, validation and test, which later runs extend.

Near duplicates form groups that stay in one split. The groups are stratified by cluster, and among
the labelled items. `stage` has the order of the steps and the rules for later runs, `tasks` the
Dask graph, and `kernels` the two algorithms.
"""
