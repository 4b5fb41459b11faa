import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.drift import State, play
from tests.samples import blobs
from unsupervised_core.errors import InputError

both_methods = pytest.mark.parametrize("method", ["kmeans", "competitive"])


@pytest.fixture(params=["all rows", "a sample"])
def sampling(request, set_sizes):
    if request.param == "a sample":
        set_sizes(min_warm_start_rows=500)


def around(centres, rows, seed=0):
    centres = np.repeat(np.float32(centres), rows, axis=0)
    return centres + np.random.default_rng(seed).normal(size=centres.shape).astype(np.float32)


def test_a_new_group_gets_a_new_id_and_the_closest_two_merge(sampling):
    first = State.first(around([[0, 0], [8, 0], [100, 0]], [600, 200, 600]), 3)
    second = first.then(around([[150, 0]], 200), chunks=3)
    large, far = first.clusters[[0, -1]]
    assert second.clusters.tolist() == [large] * 800 + [far] * 600 + [3] * 200


def test_with_a_free_number_a_new_group_costs_no_old_id(sampling):
    first = State.first(blobs(1200, groups=4)[0], 4)
    second = first.then(around([[90] * 8, [-90] * 8], 15), free=True, chunks=2)
    assert second.clusters[:1200].tolist() == first.clusters.tolist()
    assert second.clusters[1200:].tolist() in ([4] * 15 + [5] * 15, [5] * 15 + [4] * 15)


def test_with_a_free_number_a_topic_too_rare_for_the_sample_gets_a_cluster(set_sizes):
    set_sizes(min_warm_start_rows=500)
    X = blobs(21_000, groups=4)[0]
    first = State.first(X[:20_000], 4)
    second = first.then(np.concatenate([X[20_000:], around([X[0] + 8], 12)]), free=True)
    assert second.clusters.tolist() == [*first.clusters, *first.clusters[:1000], *[4] * 12]


@pytest.mark.parametrize(("free", "born"), [(True, set()), (False, {4})])
def test_a_cluster_whose_members_are_deleted_retires(sampling, free, born):
    X, truth = blobs(1200, groups=4)
    first = State.first(X, 4)
    second = first.then(kept=truth != 2, free=free)
    assert set(second.clusters) == set(first.clusters[truth != 2]) | born


def test_edits_split_and_merge_clusters_when_their_number_is_free():
    sizes = [150, 50, 200, 200, 100, 200]
    first = State.first(around([[0, 0], [0, 0], [50, 0], [0, 50], [50, 50], [99, 0]], sizes), 5)
    edited = around([[0, 0], [-40, 0], [50, 0], [0, 50], [0, 50], [99, 0]], sizes, seed=1)
    expected = first.clusters.copy()
    expected[150:200], expected[600:700] = 5, expected[400]
    assert first.then(edited=edited, free=True).clusters.tolist() == expected.tolist()


def test_a_free_number_holds_when_one_group_only_grows(sampling):
    first = State.first(around([[0, 0], [12, 0], [0, 12]], [900, 20, 20]), 3)
    second = first.then(around([[0, 0]], 800, seed=1), free=True)
    assert second.clusters.tolist() == first.clusters.tolist() + [first.clusters[0]] * 800


def test_a_lone_outlier_keeps_its_cluster(sampling):
    first = State.first(np.concatenate([blobs(3000)[0], np.full((1, 8), 1e9, np.float32)]), 4)
    second = first.then(blobs(3030)[0][3000:], chunks=4)
    assert second.clusters[:3001].tolist() == first.clusters.tolist()


@both_methods
def test_threads_do_not_change_a_night(sampling, method):
    X = np.random.default_rng(0).normal(size=(1500, 30)).astype(np.float32)
    first, results = State.first(X, 6, method=method, restarts=1), []
    for threads in (1, 3):
        with dask.config.set(num_workers=threads):
            results.append(first.then(X[:200] + 2, chunks=5).centroids.vectors)
    np.testing.assert_array_equal(*results)


def test_thirty_nights_of_drift_stay_near_a_fresh_fit_and_reuse_no_id():
    random = np.random.default_rng(0)
    centres, drift = random.normal(0, 3, (14, 6)), random.normal(0, 0.1, (14, 6))
    state, ended = State.first(around(centres[:8], 80), 8), set()
    for day in range(30):
        added = around((centres + day * drift)[day // 5 :][:8], 5, seed=day)
        after = state.then(added, kept=np.arange(len(state.X)) % 19 != day % 19)
        ended |= set(state.ids) - set(after.ids)
        assert not ended & set(after.ids)
        state = after
    assert ended
    assert state.inertia <= 1.03 * State.first(state.X, 8, seed=1).inertia


@both_methods
@given(
    old=st.lists(st.integers(-4, 4), min_size=1, max_size=12),
    new=st.lists(st.integers(-6, 6), min_size=1, max_size=6),
    free=st.booleans(),
    data=st.data(),
)
def test_no_night_leaves_a_cluster_empty(method, old, new, free, data):
    count, kept = data.draw(st.integers(1, len(set(old)))), data.draw(st.integers(0, len(old)))
    first = State.first(np.float32(old)[:, None] ** 3, count, method=method, restarts=1)
    tonight = {"added": np.float32(new)[:, None] ** 3, "kept": slice(kept), "free": free}
    if len({*old[:kept], *new}) < count and not free:
        with pytest.raises(InputError, match="distinct"):
            first.then(**tonight)
    else:
        second = first.then(**tonight)
        assert set(second.clusters) == set(second.ids)
        assert free or len(second.ids) == count


@pytest.mark.slow
@pytest.mark.parametrize("count", ["auto", 30])
def test_a_rolling_window_ends_as_well_as_a_fresh_fit(count):
    found = play("gaussians", count, nightly=400)
    assert found["NMI"] >= found["Fresh NMI"] - 0.02
    assert found["Ids kept, mean"] >= 0.96
    assert abs(found["Last k"] - found["Fresh k"]) <= 4


def test_a_slow_drift_is_noticed_on_a_sample_too(set_sizes):
    set_sizes(min_warm_start_rows=500)
    centres = np.random.default_rng(0).normal(0, 5, (12, 6))
    state = State.first(around(centres[:6], 1000), 6)
    for night in range(12):  # Each replaces half of one old group by half of a new one.
        state = state.then(
            around(centres[[6 + night // 2]], 500, night), slice(500, None), chunks=3
        )
    assert state.inertia <= 1.03 * np.square(around(np.zeros((1, 6)), 6000)).sum()
