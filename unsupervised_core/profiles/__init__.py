"""Profiles: how the input's own columns differ in each cluster from the whole.

`Layout.profiled` lists the columns: the numbers and categories, whether or not they feed the
features, and none that is excluded. `tasks` reads them for a bounded, stratified sample, which is
every item of a small store. `kernels` compare each cluster with the whole, `tables` has the table
and its wording, and `stage` decides whether the last run's table still holds.
"""
