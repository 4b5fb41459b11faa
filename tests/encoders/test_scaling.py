"""Columns that are skewed or hold absurd values give the clusters of the well-scaled data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from unsupervised_core import encoders
from unsupervised_core.encoders import table
from unsupervised_core.encoders.base import pack
from unsupervised_core.types import Column, Layout

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.integers(3, size=1500)
MEMBERS = np.eye(3)[GROUPS]  # Each group is high in a column of its own.
NOISE = RANDOM.normal(size=MEMBERS.shape)
NORMAL = 40 + 6 * MEMBERS + NOISE
SKEWED = np.exp(2 + 4 * MEMBERS + 0.8 * NOISE)
LOTS = RANDOM.random(MEMBERS.shape)


def rows_of(matrix):
    return [dict(zip("abc", row, strict=False)) for row in np.asarray(matrix).tolist()]


def spec_of(width):
    columns = tuple(Column(name, "number") for name in "abc"[:width])
    return table.describe(Layout("table", "content", columns=columns))


def fit(matrix):
    return table.TableEncoder(*encoders.fit(spec_of(len(matrix[0])), rows_of(matrix), 0))


def clusters(matrix, count):
    return KMeans(count, n_init=10, random_state=0).fit_predict(fit(matrix).encode(rows_of(matrix)))


TAILS = {
    "log-normal": SKEWED,
    "negative": -SKEWED,
    "offset": SKEWED + 1e6,
    "below a cap": 1e5 - SKEWED,
    "of both signs": SKEWED * (2 * MEMBERS - 1),
    "counts": np.floor(SKEWED / 8),
    "zero-inflated": SKEWED * MEMBERS,
    "pareto": 100**MEMBERS / LOTS ** (1 / 1.2),
}


@pytest.mark.parametrize("kind", TAILS)
def test_heavy_tails_do_not_decide_the_clusters(kind):
    assert adjusted_rand_score(GROUPS, clusters(TAILS[kind], 3)) > 0.9


@pytest.mark.parametrize("clean", [NORMAL, SKEWED], ids=["normal", "skewed"])
@pytest.mark.parametrize("absurd", [99_999, -999, 1e9, 1e5 / LOTS**4], ids=list("abcd"))
@pytest.mark.parametrize("share", [0.001, 0.02])
def test_absurd_values_do_not_decide_the_clusters(clean, absurd, share):
    found = clusters(np.where(share > LOTS, absurd, clean), 3)
    assert adjusted_rand_score(GROUPS, found) > 0.85


@pytest.mark.parametrize(
    ("values", "code", "count"),
    [(NORMAL[:, 0], 888, 30), (NORMAL[:, 0], -999, 2000), (GROUPS, 99, 30), (GROUPS > 0, 9999, 1)],
)
def test_a_code_is_a_gap_and_is_counted(values, code, count):
    column = np.r_[values, [code] * count][:, None]
    found = fit(column).embed(rows_of(column))
    expected = np.r_[StandardScaler().fit_transform(column[:-count]), np.zeros((count, 1))]
    np.testing.assert_allclose(found.vectors, expected, atol=1e-5)
    assert found.counts["codes such as 9999 taken as gaps"] == count


PLAIN = {
    "normal": NOISE[:, 0],
    "uneven groups": NOISE[:, 0] + np.select([LOTS[:, 0] < 0.06, LOTS[:, 0] < 0.2], [100, 10]),
    "groups on both sides": NOISE[:, 0] + np.select([LOTS[:, 0] < 0.1, LOTS[:, 0] > 0.9], [-9, 9]),
    "a rare flag": LOTS[:, 0] < 0.01,
    "zero or about a thousand": (LOTS[:, 0] < 0.9) * (1000 + NOISE[:, 0]),
    "price tiers": np.array([9, 19, 99])[np.digitize(LOTS[:, 0], [0.6, 0.9])],
}


@pytest.mark.parametrize("kind", PLAIN)
def test_a_column_without_tails_or_codes_is_only_standardised(kind):
    column = PLAIN[kind][:, None].astype(float)
    expected = StandardScaler().fit_transform(column)
    np.testing.assert_allclose(fit(column).encode(rows_of(column)), expected, atol=1e-5)


@pytest.mark.parametrize("distance", [20, 1e6])
@pytest.mark.parametrize("size", [8, 45])
def test_a_small_far_group_is_a_cluster_and_leaves_the_others_apart(distance, size):
    matrix, groups = NORMAL.copy(), GROUPS.copy()
    matrix[:size], groups[:size] = 40 + NOISE[:size] + [distance, 0, 0], 3
    found = clusters(matrix, 4)
    assert np.flatnonzero(found == found[0]).tolist() == list(range(size))
    assert adjusted_rand_score(groups, found) > 0.98


def test_extremes_of_a_later_night_stay_in_order_and_in_reach():
    later = [[-1e300], [0], [40], [70], [500], [1e300], [9999]]
    *found, code = fit(NORMAL[:, :1]).encode(rows_of(later))[:, 0]
    assert (np.diff(found) > 0).all()
    assert (np.abs(found).max() < 6, code) == (True, 0)


def test_the_centre_of_a_skewed_group_is_its_typical_value():
    encoder = fit(SKEWED)
    centre = encoder.encode(rows_of(SKEWED[GROUPS == 0])).mean(axis=0, keepdims=True)
    [found] = encoder.decode(centre).to_pylist()
    assert list(found.values()) == pytest.approx(np.exp([6, 2, 2]), rel=0.15)


def test_arrays_that_hold_only_a_mean_and_a_spread_still_standardise():
    encoder = table.TableEncoder(spec_of(1), {"columns": pack([{"mean": 9.0, "spread": 2.0}])})
    assert encoder.encode(rows_of([[5], [9999]])).tolist() == [[-2], [4995]]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60))
def test_any_column_gives_finite_coordinates_in_the_order_of_its_values(values):
    values = np.unique([value for value in values if abs(value) not in table.scaling.NINES] or [0])
    found = fit(values[:, None]).encode(rows_of(values[:, None]))[:, 0]
    assert np.isfinite(found).all()
    assert (np.diff(found) >= 0).all()


@given(st.integers(0, 1000), st.floats(0.1, 3), st.sampled_from([0, 30, 1e4]))
def test_a_rows_coordinates_decode_to_its_values(seed, skew, far):
    column = np.exp(skew * np.random.default_rng(seed).normal(size=(300, 1)))
    column[:8] += far
    encoder = fit(column)
    found = encoder.decode(encoder.encode(rows_of(column)))["a"].to_numpy()
    np.testing.assert_allclose(found, column[:, 0], rtol=0.01, atol=1e-4)
