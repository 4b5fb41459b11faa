import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from unsupervised_core.clustering.kernels.centroids import Centroids, assign
from unsupervised_core.clustering.kernels.choose_k import choose_k
from unsupervised_core.clustering.kernels.silhouette import silhouette


def groups(sizes, dims, gap=14):
    """Normal groups whose centres are at least `gap` standard deviations apart."""
    random = np.random.default_rng(0)
    if dims <= 2:
        spots = random.choice(4 * len(sizes), len(sizes), replace=False)
        centres = gap * (spots[:, None] if dims == 1 else np.stack(np.divmod(spots, 12), axis=1))
    else:
        centres = gap * random.normal(size=(len(sizes), dims))
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return np.float32(centres[truth] + random.normal(size=(len(truth), dims))), truth


@pytest.mark.parametrize("count", [3, 15, 50])
@pytest.mark.parametrize(("dims", "largest"), [(1, 20), (2, 150), (10, 20), (100, 150)])
def test_separate_groups_are_found_whatever_their_sizes(count, dims, largest):
    X, truth = groups(np.geomspace(20, largest, count).astype(int), dims)
    choice = choose_k(X, "euclidean", seed=0)
    assert choice.count == count
    assert adjusted_rand_score(truth, assign(X, Centroids(choice.means, "euclidean")).labels) == 1


def test_a_far_group_does_not_hide_that_two_near_ones_differ():
    X = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    X[:, 0] += np.repeat([0, 12, 1000], 100)
    assert choose_k(X, "euclidean", seed=0).count == 3


def test_a_tiny_group_beside_a_huge_one_counts():
    assert choose_k(groups([3000, 15, 15], 2)[0], "euclidean", seed=0).count == 3


def test_an_outlier_does_not_hide_groups_that_touch():
    X = np.random.default_rng(0).normal(size=(1001, 5)).astype(np.float32)
    X[:1000] += 3 * np.eye(5)[np.arange(1000) % 5]
    X[-1] = 1e9
    assert choose_k(X, "euclidean", seed=0).count == 5 + 1


def test_a_few_broad_topics_beat_their_many_stories():
    random = np.random.default_rng(0)
    topics, stories = random.normal(size=(5, 200)), random.normal(size=(150, 200))
    story = np.arange(1500) % 150
    X = topics[story % 5] + 0.7 * stories[story] + 3 * random.normal(size=(1500, 200))
    assert choose_k(np.float32(X), "cosine", seed=0).count == 5


def test_enough_rows_may_have_many_hundreds_of_groups():
    X, _ = groups([20] * 400, 16)
    assert choose_k(X, "euclidean", seed=0).count == 400


def test_only_groups_that_lie_apart_exceed_a_limit():
    assert choose_k(groups([40] * 20, 10)[0], "euclidean", seed=0, limit=12).count == 20
    touching = groups([40] * 20, 10, gap=1.5)[0]
    assert choose_k(touching, "euclidean", seed=0).count > 12
    assert 2 < choose_k(touching, "euclidean", seed=0, limit=12).count <= 12


@pytest.mark.parametrize("noise", ["normal", "uniform", "integers"])
@pytest.mark.parametrize(
    ("dims", "metric"), [(3, "euclidean"), (40, "euclidean"), (4, "cosine"), (64, "cosine")]
)
def test_noise_has_no_structure_and_is_only_halved(noise, dims, metric):
    draw = getattr(np.random.default_rng(0), noise)
    X = draw(1, 30, (600, dims)).astype(np.float32)
    choice = choose_k(X, metric, seed=0)
    assert (choice.count, choice.has_structure) == (2, False)


@pytest.mark.parametrize("dims", [1, 2])
def test_the_sparse_tail_of_skewed_noise_is_no_structure(dims):
    X = np.random.default_rng(0).exponential(size=(600, dims)).astype(np.float32)
    choice = choose_k(X, "euclidean", seed=0)
    assert (choice.count, choice.has_structure) == (2, False)


def table(numbers, *categories):
    return np.float32(np.hstack([numbers, *(np.eye(it.max() + 1)[it] for it in categories)]))


@pytest.mark.parametrize("dims", [0, 1, 3])
@pytest.mark.parametrize("sizes", [(3, 4), (2, 5, 9)])
def test_independent_categories_are_no_structure(dims, sizes):
    random = np.random.default_rng(0)
    X = table(random.normal(size=(600, dims)), *(random.integers(it, size=600) for it in sizes))
    choice = choose_k(X, "euclidean", seed=0)
    assert (choice.count, choice.has_structure) == (2, False)


def test_related_categories_and_groups_beside_independent_ones_are_structure():
    random = np.random.default_rng(0)
    first, second, third = random.integers(3, size=(3, 300))
    noise = random.normal(size=(300, 1)) / 4
    for X in (
        table(noise, first, np.where(second, first, third)),
        table(noise + first[:, None], first, second),
        table(noise + 3 * third[:, None], first, second),
        table(noise, first),
    ):
        assert choose_k(X, "euclidean", seed=0).has_structure


@pytest.mark.parametrize("dims", [2, 40])
def test_shapeless_data_is_only_halved(dims):
    X = np.random.default_rng(0).normal(size=(600, dims)).astype(np.float32)
    assert choose_k(X, "euclidean", seed=0).count == 2


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_groups_that_touch_along_the_axes_are_structure(dims):
    random = np.random.default_rng(0)
    X = np.float32(4.5 * random.integers(2, size=(2000, dims)) + random.normal(size=(2000, dims)))
    choice = choose_k(X, "euclidean", seed=0)
    assert (choice.count, choice.has_structure) == (2**dims, True)


@pytest.mark.parametrize(
    ("values", "count"),
    [([1], 1), ([1, 2], 1), ([1, 2, 9], 1), ([4] * 50, 1), ([1, 2, 9] * 9, 3), ([0, 1, 50, 51], 2)],
)
def test_few_distinct_rows_get_few_clusters(values, count):
    assert choose_k(np.float32(values)[:, None], "euclidean", seed=0).count == count


def test_multiples_of_a_row_are_one_cluster_under_cosine():
    lengths = np.arange(1, 100)[:, None]
    X = np.concatenate([lengths * [0.3, 0.7, 0.1], lengths * [0.9, 0.2, 0.4]], dtype=np.float32)
    assert choose_k(X, "cosine", seed=0).count == 2


def test_the_silhouette_is_scikit_learns_where_distances_vary_little():
    X, truth = groups([30, 50, 1], 200, gap=0.7)
    assert silhouette(X, truth) == pytest.approx(silhouette_score(X, truth), abs=0.002)
