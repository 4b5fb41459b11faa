from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import unsupervised_core as uc
from tests.samples import by_id, write_vectors
from unsupervised_core.clustering.kernels.propagation import Graph, smooth, vote


def links_of(neighbors):
    rows = range(len(neighbors))
    return [[i, *neighbors[i], *(j for j in rows for it in neighbors[j] if it == i)] for i in rows]


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(0, 5))
def test_the_vote_is_four_rounds_of_majorities_in_which_a_tie_moves_no_row(seed, rows, outsiders):
    random = np.random.default_rng(seed)
    neighbors = random.integers(rows + outsiders, size=(rows, 3))
    labels, old = (
        random.integers(3, size=rows + outsiders),
        random.integers(-1, 2, rows + outsiders),
    )
    expected = labels.tolist()
    for _ in range(4):
        votes = [
            Counter(expected[j] for j in own for _ in range(3 if old[i] == old[j] >= 0 else 1))
            for i, own in enumerate(links_of(neighbors))
        ]
        expected[:rows] = [it.most_common(1)[0][0] for it in votes]
    assert vote(labels, old, Graph.of(neighbors)).tolist() == expected


def test_smoothing_is_a_power_of_the_random_walk_matrix():
    random = np.random.default_rng(0)
    neighbors = (np.arange(40)[:, None] + [1, 2]) % 40
    rows = random.normal(size=(40, 3)).astype(np.float32)
    walk = np.array([np.bincount(it, minlength=40) / len(it) for it in links_of(neighbors)])
    expected = np.linalg.matrix_power(walk, 16) @ rows
    assert smooth(rows, Graph.of(neighbors)) == pytest.approx(expected, abs=1e-5)


def sheets(rows):
    """Two sheets that lie askew, so that the nearest centroid cuts their corners off."""
    random = np.random.default_rng(0)
    truth = np.arange(rows) % 2
    along = np.random.default_rng(1).normal(size=(rows, 1)) * [1, 0] + truth[:, None] * [2.5, 0.8]
    vectors = np.hstack([along, random.normal(0, 0.1, (rows, 2))])
    return np.float32(vectors), truth


def found(results, rows):
    clusters = by_id(results, "items", "cluster")
    return np.array([clusters[f"v{it}"] for it in range(rows)])


def test_the_vote_mends_the_borders_alike_in_one_task_and_in_many(run, tmp_path, set_sizes):
    vectors, truth = sheets(1200)
    file = write_vectors(tmp_path / "in.parquet", vectors)
    plain, voted = (run(file, out=tmp_path / f"{it}", vote=it) for it in (None, True))
    set_sizes(vote_single_task_rows=0, segment_rows=250, file_shuffle_fan_out=2)
    assert found(run(file, vote=True), 1200).tolist() == found(voted, 1200).tolist()
    centroids = plain.table("clusters")["centroid"].to_pylist()
    assert found(plain, 1200).tolist() == cdist(vectors, centroids).argmin(axis=1).tolist()

    lists = by_id(voted, "neighbors", "neighbor_keys")
    keys = by_id(voted, "items", "key")
    rows = np.argsort([keys[f"v{it}"] for it in range(1200)])
    neighbors = rows[[lists[f"v{it}"] for it in range(1200)]]
    expected = vote(found(plain, 1200), np.full(1200, -1), Graph.of(neighbors))
    assert found(voted, 1200).tolist() == expected.tolist() != found(plain, 1200).tolist()
    assert adjusted_rand_score(truth, expected) > adjusted_rand_score(truth, found(plain, 1200))
    items = voted.table("items").to_pandas().sort_values("row")
    distances = cdist(vectors, centroids)[np.arange(1200), items.cluster]
    assert items.distance.to_numpy() == pytest.approx(distances, abs=1e-4)


def test_on_a_small_night_only_new_and_edited_items_vote(run, tmp_path):
    vectors, _ = sheets(1200)
    file = tmp_path / "in.parquet"
    before = found(first := run(write_vectors(file, vectors), vote=True), 1200)
    nearest = cdist(vectors, first.table("clusters")["centroid"].to_pylist()).argmin(axis=1)
    outvoted = np.flatnonzero(nearest != before)
    edited, other = np.flatnonzero(before == 0)[-1], vectors[:, 0].argsort()[[0, -1]]
    tonight = np.concatenate([vectors, vectors[outvoted[:5]] + 1e-3])
    tonight[edited] = vectors[other[before[other] == 1][0]] + 1e-3
    after = found(run(write_vectors(file, tonight), vote=True), len(tonight))
    before[edited] = 1
    assert after.tolist() == [*before, *before[outvoted[:5]]]


def test_the_vote_spares_a_tiny_far_group_and_empties_no_cluster(run, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(200, 30))
    vectors[:3] += 20
    results = run(write_vectors(tmp_path / "in.parquet", vectors), clusters=40, vote=True)
    clusters = found(results, 200)
    assert len(set(clusters)) == 40
    assert not set(clusters[:3]) & set(clusters[3:])


def test_a_vote_needs_neighbours():
    assert not uc.Job(inputs="in", out="out", neighbors=0).votes
    with pytest.raises(uc.InputError, match="needs --neighbors"):
        uc.Job(inputs="in", out="out", neighbors=0, vote=True)
