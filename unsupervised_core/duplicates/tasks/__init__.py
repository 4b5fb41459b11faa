"""The steps of a search for duplicates, as Dask tasks. `search` has what they all share."""
