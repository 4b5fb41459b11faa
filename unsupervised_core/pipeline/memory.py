"""Project a worker's peak memory, and refuse a job that would not fit."""

from math import ceil

from dask.utils import format_bytes
from distributed import Client

from unsupervised_core.clustering.tasks import fit as clustering
from unsupervised_core.context import Plan, RunState
from unsupervised_core.errors import InputError
from unsupervised_core.features.codes import tasks as learning
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES

IDLE_BYTES = 500 << 20  # the libraries, and what the allocators keep between tasks
USABLE = 0.9  # of a worker's limit; Dask ends it at 0.95
PARTIAL_SUMS = 6  # held at once by a tree reduction, each with a float64 sum for every centroid
AUTO_CLUSTERS = 256  # enough to fill the largest sample
_WIDEST_NUMBER = 24  # bytes, written out as text


def _min_rows(plan: Plan) -> int:
    """A lower bound on the items, for before the input is read."""
    dims, last = plan.features.layout.dims, plan.previous
    size = sum(it.size for it in plan.dataset.partitions)
    by_size = size // (_WIDEST_NUMBER * dims) if dims else 0
    return max(by_size, last.counts.items if last and plan.job.append else 0)


def _peaks(job: Job, rows: int, encoded_dims: int, threads: int) -> dict[str, int]:
    """The bytes that each costly step adds to an idle worker."""
    reduced = job.reduce != "none"
    dims = (job.dims or 1) if reduced else encoded_dims
    clusters = AUTO_CLUSTERS if job.clusters == "auto" else job.clusters
    sample = clustering.sample_rows(rows, 4 * dims, clusters) * 4 * dims
    shard = min(SIZES.shard_bytes, rows * (4 * dims + 24 * job.neighbors))
    return {
        "clustering a sample": 3 * sample,
        f"adding up {clusters:,} clusters": PARTIAL_SUMS * 8 * min(clusters, rows) * dims,
        "searching shards": 3 * shard * threads,
        f"training {job.reduce}": 3 * min(learning.SAMPLE_BYTES, 4 * rows * encoded_dims) * reduced,
    }


def check_memory(plan: Plan, state: RunState, *, is_local: bool) -> None:
    """Refuse workers that are too small for the items, or for a lower bound before `match`."""
    rows = state.counts.items or _min_rows(plan)
    job, dims = plan.job, plan.features.encoder.dims or 1
    for worker in Client.current().scheduler_info(n_workers=-1)["workers"].values():
        limit, threads = worker["memory_limit"], worker["nthreads"]
        step, peak = max(_peaks(job, rows, dims, threads).items(), key=lambda it: it[1])
        needed = ceil((IDLE_BYTES + peak) / USABLE / 2**20)
        if limit and limit < needed << 20:
            remedy = (
                f"Pass --memory-limit {needed}MiB or more, with fewer --workers if need be"
                if is_local
                else "Start the workers with more memory or fewer threads"
            )
            raise InputError(
                f"A worker needs about {needed:,} MiB for {step}, and has {format_bytes(limit)}. "
                f"{remedy}."
            )
