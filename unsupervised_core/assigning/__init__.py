"""Assign new items to a committed run's clusters, and leave the store as it is.

`assigner` embeds a chunk of rows, and searches the stored index once for each row's neighbours.
They vote on its cluster if the run's did, are the candidates for `duplicates`, and pass on their
`predictions`. A row's result depends on the store alone, and not on the other rows.

`command` assigns one chunk in the calling process, without importing Dask, and hands a larger
input to `tasks`. Start with `assigner`.
"""
