"""The Dask cluster of a run.

`connection` connects to a given scheduler, or starts `local_process` as a `child_process` that
cannot outlive the run. While the run is connected, `watchdog` restarts workers that hold it up.
"""

# For processes of our own. Python's threshold spends a quarter of the imports' time on cycles.
GC_THRESHOLD = 50_000
