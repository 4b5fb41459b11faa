"""The program that hosts a local Dask cluster: `python -m ... WORKERS MEMORY_LIMIT`."""

import multiprocessing
import multiprocessing.forkserver
import sys
import tempfile
import threading
import time
from typing import Any

from unsupervised_core.processes.tether import Parent

PRELOAD = "unsupervised_core.stages.sequence"  # while the client is still checking the job
# One process then imports the libraries for all workers. Elsewhere a fork after that is not safe.
FORKS = sys.platform == "linux"
# These measure for a dashboard, which this cluster does not serve.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.tick.interval": "500ms",
}


def start(parent: Parent, workers: int, memory_limit: int, spill: str, started: list[Any]) -> None:
    try:
        import dask
        from distributed import LocalCluster

        dask.config.set(UNWATCHED)
        if FORKS:
            dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=spill,
            preload=[PRELOAD],
        )
    except Exception as error:
        parent.leave(error)
    started.append(cluster)
    parent.announce(cluster.scheduler_address)


def main(workers: str, memory_limit: str) -> None:
    parent, started = Parent(), list[Any]()
    if FORKS:
        multiprocessing.set_forkserver_preload([PRELOAD])
        multiprocessing.forkserver.ensure_running()
    with tempfile.TemporaryDirectory(prefix="unsupervised-", ignore_cleanup_errors=True) as spill:
        arguments = parent, int(workers), int(memory_limit), spill, started
        threading.Thread(target=start, args=arguments, daemon=True).start()
        parent.wait()
        # Workers hold nothing worth saving, and an orderly close would wait for their tasks.
        for nanny in (nanny for cluster in started for nanny in cluster.workers.values()):
            nanny.close_gracefully()  # only tells it not to start another
        while children := multiprocessing.active_children():
            for child in children:
                child.kill()
            time.sleep(0.01)
    parent.leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
