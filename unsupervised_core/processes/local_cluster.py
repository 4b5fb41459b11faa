"""The program that hosts a local Dask cluster: `python -m ... WORKERS MEMORY_LIMIT`."""

import sys
import tempfile

from unsupervised_core.processes.tether import Parent


def main(workers: str, memory_limit: str) -> None:
    parent = Parent()
    from distributed import LocalCluster

    with (
        tempfile.TemporaryDirectory(prefix="unsupervised-") as spill,
        LocalCluster(
            n_workers=int(workers),
            threads_per_worker=1,
            memory_limit=int(memory_limit),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=spill,
            preload=["unsupervised_core.pipeline"],  # while the client is still checking the job
        ) as cluster,
    ):
        parent.serve(cluster.scheduler_address)


if __name__ == "__main__":
    main(*sys.argv[1:])
