"""The steps on a sample: its bits, single rows that move, and centroids that move."""

import numpy as np
import pytest

from unsupervised_core.clustering.kernels.hartigan import initial_state, run_sweeps, total_inertia
from unsupervised_core.clustering.kernels.quantized_sample import quantized_samples
from unsupervised_core.clustering.kernels.relocation import evaluate_moves, relocate


def start(rows, means, metric="euclidean"):
    sample = next(quantized_samples(rows, np.arange(len(rows)), metric))
    placed = (means - sample.centre) / sample.step + sample.origin
    return sample, initial_state(sample, len(rows), placed.astype(np.float32), 8)


def test_8_bits_come_first_and_report_their_own_error():
    rows = np.random.default_rng(0).normal(size=(3000, 40)).astype(np.float32)
    rows[2000, 0] = 50  # beyond the range of the first rows, so it is clipped
    order = np.arange(3000)
    coded, *wider = quantized_samples(rows, order, "euclidean")
    assert [s.values.dtype for s in (coded, *wider)] == [np.uint8, np.float32, np.float64]
    misses = np.square(coded.restore(coded.values) - rows).sum(axis=1)
    assert coded.noise * coded.step**2 == pytest.approx(misses.mean(), rel=1e-3)


def test_a_row_leaves_its_nearest_mean_when_that_lowers_the_inertia():
    # Lloyd's rule rests at {0, 4}, {7}, with inertia 8. {0}, {4, 7} has 4.5.
    sample, state = start(np.float32([[0], [4], [7]]), np.float32([[2], [7]]))
    run_sweeps(state, 0)
    np.testing.assert_allclose(sample.restore(state.means), [[0], [5.5]], atol=1e-5)
    assert total_inertia(state) * sample.step**2 == pytest.approx(4.5, rel=1e-5)


def test_under_cosine_the_inertia_is_measured_from_unit_centres():
    rows = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1)[:, None]
    sample, state = start(rows, rows[:4], "cosine")
    run_sweeps(state, 0)
    centres = sample.restore(state.means)[state.nearest[:, 0]]
    expected = np.square(rows - centres).sum()
    assert total_inertia(state) * sample.step**2 == pytest.approx(expected, rel=1e-4)


def test_one_of_two_close_centroids_moves_to_a_cluster_that_holds_two_groups():
    rows = np.float32([[0], [1], [100], [101], [200], [201]])
    sample, state = start(rows, np.float32([[0], [1], [150]]))
    means, gain = relocate(state.means, evaluate_moves(state))
    np.testing.assert_allclose(np.sort(sample.restore(means).ravel())[1:], [100.5, 200.5], 1e-5)
    assert gain * sample.step**2 == pytest.approx(4 * 50**2 - 1, rel=1e-4)
