"""The Dask cluster of a run.

`on_demand` chooses it. `connection` connects to a user's cluster, or starts `local_process` as a
`child_process` that cannot outlive the run. `watchdog` deals with workers that hold the run up.
"""

# For processes of our own. Python's threshold spends a quarter of the imports' time on cycles.
GC_THRESHOLD = 50_000
