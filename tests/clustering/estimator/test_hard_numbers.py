"""Numbers that break clustering tools, for both methods, from NumPy and from Dask."""

import dask.array as da
import numpy as np
import pytest
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from unsupervised_core.clustering.estimator import CompetitiveLearning, KMeans
from unsupervised_core.errors import InputError

both_methods = pytest.mark.parametrize("method", [KMeans, CompetitiveLearning])
few_and_many_columns = pytest.mark.parametrize("dims", [2, 48])


def blobs(count, dims, *, size=150, spread=0.05, seed=0):
    """Rows sorted by class, around centres that are at least 1 apart."""
    rng = np.random.default_rng(seed)
    side = int(np.ceil(count**0.5))
    centres = rng.integers(0, 2, (count, dims)).astype(float)
    centres[:, 0], centres[:, 1] = np.divmod(np.arange(count), side)
    classes = np.repeat(np.arange(count), size)
    return centres[classes] + rng.normal(0, spread, (len(classes), dims)), classes


def reference_inertia(X, n_clusters):
    model = cluster.KMeans(n_clusters, n_init=5, random_state=0, tol=0).fit(X.astype(np.float64))
    return inertia_of(X, model.labels_)


def inertia_of(X, labels):
    groups = [X[labels == label].astype(np.float64) for label in np.unique(labels)]
    return sum(np.square(group - group.mean(axis=0)).sum() for group in groups)


def labels_of(method, X, n_clusters, **settings):
    return np.asarray(method(n_clusters, random_state=0, **settings).fit(X).labels_)


@both_methods
@few_and_many_columns
@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [
        pytest.param(1e6, 1, np.float32, id="a million in float32"),
        pytest.param(1e6, 1, np.float64, id="a million"),
        pytest.param(1.7e9, 10, np.float64, id="Unix times"),
        pytest.param(1.7e12, 1000, np.int64, id="Unix milliseconds"),
        pytest.param(-122.4, 1e-3, np.float32, id="longitudes"),
        pytest.param(0, 1e30, np.float32, id="squares that overflow"),
        pytest.param(0, 1e-30, np.float32, id="squares that underflow"),
    ],
)
def test_an_offset_or_a_scale_changes_no_cluster(method, dims, offset, scale, dtype):
    X, classes = blobs(9, dims)
    labels = labels_of(method, (X * scale + offset).astype(dtype), 9)
    assert adjusted_rand_score(classes, labels) == 1


def one_wide_column(dims):
    X, _ = blobs(6, dims)
    X[:, -1] = np.random.default_rng(1).uniform(0, 1e6, len(X))
    return X, 6


def one_wide_column_of_two_values(dims):
    X, _ = blobs(4, dims + 1)
    X[:, -1] = np.arange(len(X)) % 2 * 1e6
    return X, 8


def tight_clusters_far_apart(dims):
    return blobs(12, dims, spread=1e-6)[0] * 1e4, 12


def pairs_of_tight_clusters_far_apart(dims):
    X, _ = blobs(4, dims)
    return np.concatenate([X, X + 1e4, X - 1e4]), 12


@both_methods
@few_and_many_columns
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "make",
    [
        one_wide_column,
        one_wide_column_of_two_values,
        tight_clusters_far_apart,
        pairs_of_tight_clusters_far_apart,
    ],
)
def test_uneven_scales_reach_the_inertia_of_float64(method, dims, dtype, make):
    X, n_clusters = make(dims)
    X = X.astype(dtype)
    model = method(n_clusters, random_state=0).fit(X)
    assert model.inertia_ <= 1.01 * reference_inertia(X, n_clusters)
    assert model.inertia_ == pytest.approx(inertia_of(X, model.labels_), rel=0.01)


@both_methods
def test_float64_keeps_clusters_too_tight_for_float32(method):
    X, classes = blobs(5, 3, spread=1e-9)
    model = method(5, random_state=0).fit(X * 1e6)
    assert model.inertia_ == pytest.approx(inertia_of(X * 1e6, classes), rel=0.01)


@both_methods
@few_and_many_columns
@pytest.mark.parametrize("size", [150, 30_000], ids=["in the sample", "beyond the sample"])
def test_one_outlier_gets_a_cluster_and_spoils_no_other(method, dims, size):
    X, classes = blobs(4, dims, size=size)
    X[77], classes[77] = 1e9, 4
    X = X.astype(np.float32)
    model = method(5, random_state=0).fit(da.from_array(X, (len(X) // 3, -1)))
    assert model.inertia_ <= 1.01 * inertia_of(X, classes)


@both_methods
@few_and_many_columns
@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda X: X.astype(np.uint8), id="uint8"),
        pytest.param(lambda X: (X * 256).astype(np.float16), id="float16 near its maximum"),
        pytest.param(lambda X: X.astype(np.float64), id="float64"),
        pytest.param(lambda X: np.asfortranarray(X, np.float32), id="Fortran order"),
        pytest.param(lambda X: X.astype(">f4"), id="big-endian"),
        pytest.param(lambda X: da.from_array(X.astype(">f4"), (100, 1)), id="split columns"),
    ],
)
def test_every_layout_gives_the_clusters_of_float32(method, dims, convert):
    X = convert(np.random.default_rng(0).integers(0, 256, (500, dims)))
    plain = np.ascontiguousarray(X, np.float32)
    np.testing.assert_array_equal(labels_of(method, X, 5), labels_of(method, plain, 5))


@both_methods
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, (40, -1))])
@pytest.mark.parametrize(
    ("value", "metric", "reason"),
    [
        (np.nan, "euclidean", "NaN"),
        (-np.inf, "euclidean", "infinity"),
        (1e200, "euclidean", "too large"),
        (0, "cosine", "all zeros"),
    ],
)
def test_an_unusable_row_is_named_with_its_reason(method, wrap, value, metric, reason):
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[57] = value
    with pytest.raises(InputError, match=f"Row 57 .*{reason}"):
        method(3, metric=metric).fit(wrap(X))


@both_methods
@pytest.mark.parametrize("rows", [[[1, 2], [3]], [[1, 2], [3, None]]], ids=["short", "null"])
def test_a_short_row_or_a_null_is_refused(method, rows):
    with pytest.raises(ValueError, match=r"inhomogeneous|NaN"):
        method(1).fit(rows)


@both_methods
def test_rows_sorted_by_class_cluster_as_well_as_shuffled_ones(method):
    X, classes = blobs(12, 8, size=6000)
    chunks = da.from_array(X.astype(np.float32), (6000, -1))  # each class in one chunk only
    assert adjusted_rand_score(classes, labels_of(method, chunks, 12)) == 1


def test_a_tiny_class_in_the_last_chunk_is_found():
    X, classes = blobs(3, 8, size=100_000)
    X[-3:] += 300
    classes[-3:] = 3
    chunks = da.from_array(X.astype(np.float32), (50_000, -1))
    assert adjusted_rand_score(classes, labels_of(KMeans, chunks, 4)) == 1


@both_methods
@few_and_many_columns
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_mostly_identical_rows_leave_no_cluster_empty(method, dims, metric):
    X = np.random.default_rng(0).normal(size=(2000, dims)).astype(np.float32)
    X[:1800] = X[0]
    model = method(20, metric=metric, random_state=0).fit(X)
    assert set(model.labels_) == set(range(20))
    assert np.isfinite(model.cluster_centers_).all()


@both_methods
def test_the_few_rows_that_differ_are_found_beyond_the_sample(method):
    X = np.ones((200_000, 3), np.float32)
    X[[5, 70_001, 70_002, 199_999], 0] = 2, 3, 4, 5
    labels = labels_of(method, da.from_array(X, (50_000, -1)), 5)
    assert sorted(np.bincount(labels)) == [1, 1, 1, 1, 199_996]


@both_methods
@few_and_many_columns
def test_identical_rows_make_one_cluster(method, dims):
    model = method(1).fit(np.full((500, dims), 0.1))
    np.testing.assert_array_equal(model.cluster_centers_, np.full((1, dims), 0.1))
    assert model.inertia_ == 0


@both_methods
@pytest.mark.parametrize(("n_rows", "n_clusters"), [(1, 1), (2, 1), (2, 2), (3, 2), (3, 3)])
def test_one_two_or_three_rows_fill_their_clusters(method, n_rows, n_clusters):
    X = np.array([[0, 1], [0, 2], [7, 7]], np.float32)[:n_rows]
    model = method(n_clusters, random_state=0).fit(X)
    assert set(model.labels_) == set(range(n_clusters))
    assert model.inertia_ == pytest.approx(0.5 * (n_rows > n_clusters))


@both_methods
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("distinct", "copies"), [(1, 500), (3, 1), (3, 200), (3, 20_000)])
def test_more_clusters_than_distinct_rows_gives_both_numbers(method, metric, distinct, copies):
    X = np.tile(np.random.default_rng(0).normal(size=(distinct, 30)), (copies, 1))
    with pytest.raises(InputError, match=f"^7 clusters .* only {distinct} distinct"):
        method(7, metric=metric).fit(da.from_array(X, (len(X) // 2, -1)))


@both_methods
@pytest.mark.parametrize("seed", range(10))
def test_every_one_of_30_gaussians_in_the_plane_is_found(method, seed):
    X, classes = blobs(30, 2, size=100, spread=0.08, seed=seed)
    labels = method(30, random_state=seed, n_init=1).fit(X).labels_
    assert adjusted_rand_score(classes, labels) == 1
