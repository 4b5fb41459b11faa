"""A Dask cluster on this machine, in a child process that runs this module.

The cluster has one single-threaded process for each worker, and listens on loopback alone. If it is
locked, it demands a temporary TLS key, which only the parent process is told.

Importing the libraries is most of a cluster's start, and the scheduler needs them too, to unpickle
tasks. So the child imports them once, and then forks the process that workers fork from. This
module itself imports none of them, so that a command can start the child before its own imports.
"""

import json
import multiprocessing
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import forkserver, util
from typing import TYPE_CHECKING, Any

from unsupervised_core.engine.cluster.child_process import ChildProcess, ParentPipe
from unsupervised_core.engine.devices.selection import GPU, card_environments
from unsupervised_core.errors import InputError
from unsupervised_core.extras import require

if TYPE_CHECKING:
    from distributed import Security

    from unsupervised_core.job import Job

PRELOAD = "unsupervised_core.pipeline.preload"
FORKS = sys.platform == "linux"  # Elsewhere a fork after those imports is not safe.
# A worker holds the libraries, a model and a few chunks.
MIN_MEMORY = 768 << 20
AMPLE_MEMORY = 1536 << 20  # By default there are no more workers than can have this much.
GPU_THREADS = 4  # tasks of a card's worker, so that some read their input while one has the card
# The libraries read these once, when they load.
WORKER_ENV = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # With Dask's own setting, each freed array goes back to the system, and the next faults in.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
DASHBOARD_PORT = 8787  # Dask's usual one. If it is taken, Dask chooses another.
WITHOUT_DASHBOARD = {
    # These measure for the dashboard.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.tick.interval": "500ms",
    # Its pages would show any user of this machine the tasks and the logs.
    "distributed.scheduler.http.routes": [],
}
DASK_SETTINGS = {
    "distributed.worker.http.routes": [],
    # A worker of one thread frees nothing by pausing. Its nanny still enforces the limit.
    "distributed.worker.memory.pause": False,
    **({"distributed.worker.multiprocessing-method": "forkserver"} if FORKS else {}),
}


class LocalCluster(ChildProcess):
    """The parent's side. Its properties wait until the cluster has started."""

    def __init__(self, job: "Job", *, locked: bool = True) -> None:
        if job.dashboard and not find_spec("bokeh"):  # Importing it here would take a second.
            require("bokeh", "dashboard", "--dashboard")
        self._spill = tempfile.mkdtemp(prefix="unsupervised-")
        settings = [job.workers, job.memory_limit, self._spill, locked, job.dashboard]
        arguments = json.dumps([job.device, *settings])
        super().__init__("The local Dask cluster", __name__, arguments, env=WORKER_ENV)

    @property
    def address(self) -> str:
        return str(json.loads(self.announced)[0])

    @property
    def dashboard_url(self) -> str:
        return f"http://127.0.0.1:{json.loads(self.announced)[1]}/status"

    @property
    def security(self) -> "Security | None":
        from distributed import Security

        if not (credentials := json.loads(self.announced)[2:]):
            return None
        certificate, key = credentials
        return Security(
            require_encryption=True,
            tls_ca_file=certificate,
            tls_client_cert=certificate,
            tls_client_key=key,
        )

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        shutil.rmtree(self._spill, ignore_errors=True)  # if the child was killed


def cluster_size(workers: int | None, memory_limit: str | None) -> tuple[int, int]:
    """The number of workers and the bytes of each, from a job's settings."""
    from dask.system import CPU_COUNT
    from dask.utils import format_bytes, parse_bytes
    from distributed.system import MEMORY_LIMIT

    try:
        limit = parse_bytes(memory_limit) if memory_limit else None
    except ValueError:
        raise InputError(
            f"--memory-limit cannot be {memory_limit!r}. Give a size such as 4GiB."
        ) from None
    affordable = MEMORY_LIMIT // max(limit or 0, AMPLE_MEMORY)
    workers = workers or max(1, min(CPU_COUNT, affordable))
    each = MEMORY_LIMIT // workers if limit is None else limit
    if each < MIN_MEMORY:
        raise InputError(
            f"A worker needs {format_bytes(MIN_MEMORY)}, and would have {format_bytes(each)}. "
            + ("Lower --workers." if limit is None else "Raise --memory-limit.")
        )
    return workers, each


def _fork_the_fork_server() -> None:
    """`multiprocessing` would start its server as a new interpreter, which imports everything."""
    address = f"{util.get_temp_dir()}/forkserver"  # Only this user can enter the folder.
    server = vars(forkserver._forkserver)
    options: dict[str, Any] = {}
    if "_forkserver_authkey" in server:  # From Python 3.14, the server reads a key from a pipe.
        options["authkey_r"], key_pipe = os.pipe()
        server["_forkserver_authkey"] = os.urandom(32)
        os.write(key_pipe, server["_forkserver_authkey"])
        os.close(key_pipe)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        alive, keep_alive = os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(keep_alive)
                forkserver.main(listener.detach(), alive, [], **options)
            finally:
                os._exit(0)
    os.close(alive)
    server.update(_forkserver_address=address, _forkserver_alive_fd=keep_alive, _forkserver_pid=pid)


def _start(
    workers: int | None, memory_limit: str | None, spill: str, locked: bool, dashboard: bool
) -> Any:
    if FORKS:
        import_module(PRELOAD)
        _fork_the_fork_server()
    import dask
    import distributed

    dask.config.set(DASK_SETTINGS | ({} if dashboard else WITHOUT_DASHBOARD))
    dask.config.update_defaults({"distributed": {"scheduler": {"worker-ttl": "3 minutes"}}})
    workers, each = cluster_size(workers, memory_limit)
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=each,
        local_directory=spill,
        host="127.0.0.1",
        # A scheduler runs any code that it is sent, and loopback is open to every user.
        security=distributed.Security.temporary() if locked else None,
        dashboard_address=f"127.0.0.1:{DASHBOARD_PORT if dashboard else 0}",
        scheduler_kwargs={"dashboard": dashboard},
        preload=[PRELOAD],
    )


def _add_gpu_workers(cluster: Any, device: str) -> None:
    """One for each card. The fork server is apart by now, so no worker inherits a started CUDA."""
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    if not (cards := card_environments(device)):
        return
    usual = cluster.new_spec["options"]
    # The other workers mostly wait while these work, so their memory is counted twice.
    memory = max(usual["memory_limit"], MEMORY_LIMIT // 2 // len(cards))
    own = {"nthreads": min(GPU_THREADS, CPU_COUNT), "memory_limit": memory, "resources": {GPU: 1}}
    for number, env in enumerate(cards):
        options = usual | own | {"env": env}
        cluster.worker_spec[f"gpu-{number}"] = cluster.new_spec | {"options": options}
    cluster.sync(cluster._correct_state)


def _stop_with_parent(parent: ParentPipe, nannies: list[Any], spill: str) -> None:
    parent.wait()
    # Workers hold nothing worth saving, and an orderly close would wait for their tasks.
    for nanny in nannies:
        nanny.close_gracefully()  # only tells it not to start another
    while children := multiprocessing.active_children():
        for child in children:
            child.kill()
        time.sleep(0.01)
    for folder in (spill, util.get_temp_dir()):
        shutil.rmtree(folder, ignore_errors=True)
    parent.leave()


def main(
    device: str,
    workers: int | None,
    memory_limit: str | None,
    spill: str,
    locked: bool,
    dashboard: bool,
) -> None:
    parent, nannies = ParentPipe(), list[Any]()
    watcher = threading.Thread(target=_stop_with_parent, args=[parent, nannies, spill])
    watcher.start()
    try:
        cluster = _start(workers, memory_limit, spill, locked, dashboard)
        _add_gpu_workers(cluster, device)
    except Exception as error:
        parent.leave(error)
    nannies += cluster.workers.values()
    keys = [cluster.security.tls_client_cert, cluster.security.tls_client_key] if locked else []
    port = cluster.scheduler.http_server.port
    parent.announce(json.dumps([cluster.scheduler_address, port, *keys]))
    watcher.join()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
