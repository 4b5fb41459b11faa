"""The program that hosts a local Dask cluster: `python -m ... WORKERS MEMORY FOLDER [open]`.

The cluster has one single-threaded process for each worker, and listens on loopback alone. Unless
it is `open`, it demands a temporary TLS key, which only the parent process is told.
"""

import json
import multiprocessing
import multiprocessing.forkserver
import multiprocessing.util
import shutil
import sys
import threading
import time
from functools import partial
from typing import Any

from unsupervised_core.engine.cluster.child_process import ParentPipe

PRELOAD = "unsupervised_core.pipeline.preload"
# One process then imports the libraries for all workers. Elsewhere a fork after that is not safe.
FORKS = sys.platform == "linux"
# These measure for a dashboard, which this cluster does not serve.
NO_DASHBOARD = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    # Its pages would show any user of this machine the tasks and the logs.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "500ms",
}


def start(parent: ParentPipe, started: list[Any], locked: bool, **settings: Any) -> None:
    try:
        import dask
        from distributed import LocalCluster, Security

        dask.config.set(NO_DASHBOARD)
        # A worker of one thread frees nothing by pausing. Its nanny still enforces the limit.
        dask.config.set({"distributed.worker.memory.pause": False})
        dask.config.update_defaults({"distributed": {"scheduler": {"worker-ttl": "3 minutes"}}})
        if FORKS:
            dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        # A scheduler runs any code that it is sent, and loopback is open to every user.
        keys = Security.temporary() if locked else None
        cluster = LocalCluster(
            threads_per_worker=1,
            host="127.0.0.1",
            security=keys,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[PRELOAD],
            **settings,
        )
    except Exception as error:
        parent.leave(error)
    started.append(cluster)
    credentials = [keys.tls_client_cert, keys.tls_client_key] if keys else []
    parent.announce(json.dumps([cluster.scheduler_address, *credentials]))


def main(workers: str, memory_limit: str, spill: str, access: str = "locked") -> None:
    parent, started = ParentPipe(), list[Any]()
    if FORKS:
        multiprocessing.set_forkserver_preload([PRELOAD])
        multiprocessing.forkserver.ensure_running()
    settings = {"n_workers": int(workers), "memory_limit": int(memory_limit)}
    begin = partial(start, parent, started, access == "locked", local_directory=spill, **settings)
    threading.Thread(target=begin, daemon=True).start()
    parent.wait()
    # Workers hold nothing worth saving, and an orderly close would wait for their tasks.
    for nanny in (nanny for cluster in started for nanny in cluster.workers.values()):
        nanny.close_gracefully()  # only tells it not to start another
    while children := multiprocessing.active_children():
        for child in children:
            child.kill()
        time.sleep(0.01)
    for folder in (spill, multiprocessing.util.get_temp_dir()):
        shutil.rmtree(folder, ignore_errors=True)
    parent.leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
