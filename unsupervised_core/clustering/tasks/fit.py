"""Fit centroids to a NumPy or Dask array of any size, for the pipeline and the estimators alike.

The early steps run on a bounded sample, on one worker (`kernels.kmeans`). Passes over all chunks
then finish the fit (`kernels.lloyd` or `kernels.competitive`). Data that is small enough is its own
sample, and is fitted in that one task.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.choose_k import ChoiceOfK, choose_k
from unsupervised_core.clustering.kernels.competitive import balance
from unsupervised_core.clustering.kernels.kmeans import affordable_starts, train
from unsupervised_core.clustering.kernels.lloyd import StopRule, refine, too_few_rows
from unsupervised_core.clustering.kernels.repeated_rows import distinct_rows
from unsupervised_core.clustering.tasks.rows import ArrayRows, Rows, StoredRows
from unsupervised_core.engine.arrays import Array, thread_count
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.threads import threads
from unsupervised_core.types import Metric, Progress, Reals, no_progress

Method = Literal["kmeans", "competitive"]

# A mean of m rows adds 1/m to the inertia, so more rows a cluster than this buy nothing.
_ROWS_PER_CLUSTER = 2048
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**15, 2**18
_MAX_SAMPLE_BYTES = 2**28
# Passes over small data cost next to nothing, so they go on until the rows all but stop moving.
_TOLERANCE, _SMALL_TOLERANCE = 1e-3, 1e-5
_MAX_TOLERANCE_FACTOR = 10
MAX_PASSES = 300
# Choosing takes some thirty fits, so their sample is small: one row in so many, within bounds.
_CHOICE_STEP, _MIN_CHOICE_ROWS, _MAX_CHOICE_ROWS = 32, 2**14, 2**16


def fit(
    X: Array | Rows,
    n_clusters: int,
    *,
    method: Method = "kmeans",
    metric: Metric,
    seed: int,
    start: Centroids | None = None,
    progress: Progress = no_progress,
    restarts: int | None = None,
    tolerance: float | None = None,
    max_passes: int = MAX_PASSES,
) -> Centroids:
    """Fit centroids to finite rows, so that `assign` leaves no cluster empty.

    A Dask array is computed by Dask's current scheduler, and a NumPy array on this process's
    threads. With `start` the fit continues from those centroids, and each keeps its row.
    """
    rows = X if isinstance(X, Rows) else ArrayRows(X, metric, progress)
    n_rows, dims = rows.shape
    if n_rows < n_clusters:
        raise too_few_rows(n_clusters, rows.count_distinct(n_clusters) if n_rows else 0)
    is_small = affordable_starts(n_rows, dims, n_clusters) > 1
    size = sample_rows(n_rows, dims * rows.dtype.itemsize, n_clusters)
    if tolerance is None:
        tolerance = default_stop(n_rows, dims, n_clusters, method).tolerance
        if isinstance(rows, StoredRows) and method == "kmeans":
            # A pass over a store must save more, the more it reads beside the sample.
            tolerance *= min(max(n_rows / size / 2, 1), _MAX_TOLERANCE_FACTOR)
            # The first pass removes the sample's noise. That gain is no reason for a second.
            tolerance += 2 * n_clusters / size * (size < n_rows)
    stop = StopRule(tolerance, max_passes)
    is_whole = size == n_rows

    def fit_sample(sample: Reals) -> Centroids:
        centroids, is_filled = train(sample, n_clusters, metric, seed, restarts)
        sampled = ArrayRows(sample, metric)
        if is_whole and (is_small or not is_filled):
            centroids = refine(sampled, centroids, stop, is_warm_start=False)
        if method == "competitive" and (is_filled or is_whole):
            centroids = balance(sampled, centroids, stop, is_warm_start=False)
        return centroids

    finish = balance if method == "competitive" else refine
    with threads(thread_count()):
        if start is not None:
            start = _continued(start, rows, n_clusters, method)
            return finish(rows, start, stop, is_warm_start=True)
        progress("Clustering a sample", 0, size)
        centroids = rows.on_sample(size, seed, fit_sample)
        progress("Clustering a sample", size, size)
        return centroids if is_whole else finish(rows, centroids, stop, is_warm_start=False)


def default_stop(n_rows: int, dims: int, n_clusters: int, method: Method) -> StopRule:
    is_small = method == "kmeans" and affordable_starts(n_rows, dims, n_clusters) > 1
    return StopRule(_SMALL_TOLERANCE if is_small else _TOLERANCE, MAX_PASSES)


def choose_count(
    X: Array | Rows,
    metric: Metric,
    seed: int,
    progress: Progress = no_progress,
    *,
    limit: int | None = None,
    population: int | None = None,
) -> ChoiceOfK:
    """Choose the number of clusters on a bounded sample, where the data is.

    If X is a sample already, `population` has the rows that it was drawn from.
    """
    rows = X if isinstance(X, Rows) else ArrayRows(X, metric, progress)
    n_rows, dims = rows.shape
    size = min(max((population or n_rows) // _CHOICE_STEP, _MIN_CHOICE_ROWS), _MAX_CHOICE_ROWS)
    affordable = _MAX_SAMPLE_BYTES // (16 * dims)  # The sample is copied, and once in float64.
    size = min(size, n_rows, affordable + 2)
    progress("Choosing the number of clusters", 0, size)
    with threads(thread_count()):
        # Where copies fill most of the sample, a larger one has enough of the other rows.
        larger = min(n_rows, _MAX_SAMPLE_ROWS, affordable)
        step = partial(choose_k, metric=metric, seed=seed, most_rows=size, limit=limit)
        first = partial(_unless_mostly_copies, step) if larger > size else step
        choice = rows.on_sample(size, seed, first) or rows.on_sample(larger, seed, step)
    progress("Choosing the number of clusters", size, size)
    return choice


def _unless_mostly_copies(step: Callable[[Reals], ChoiceOfK], sample: Reals) -> ChoiceOfK | None:
    return step(sample) if 2 * len(distinct_rows(sample, len(sample))) > len(sample) else None


def sample_rows(n_rows: int, row_bytes: int, n_clusters: int) -> int:
    """The size of the sample that takes the early steps. One worker holds it, about three times."""
    wanted = min(max(_ROWS_PER_CLUSTER * n_clusters, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    affordable = min(max(wanted, 32 * n_clusters), _MAX_SAMPLE_BYTES // row_bytes)
    return min(n_rows, max(affordable, 2 * n_clusters))


def _continued(start: Centroids, rows: Rows, n_clusters: int, method: Method) -> Centroids:
    dims, metric = rows.shape[1], rows.metric
    if start.vectors.shape != (n_clusters, dims):
        raise InputError(
            f"The starting centroids have the shape {start.vectors.shape}, but {n_clusters} "
            f"clusters of {dims} columns are to be fitted. Fit from scratch with --refit."
        )
    vectors = np.array(start.vectors, rows.dtype)
    if start.metric != metric:
        return Centroids(np.array(in_metric(vectors, metric)), metric)
    return replace(start, vectors=vectors, bias=start.bias if method == "competitive" else None)
