import numpy as np
import pytest
from scipy.stats import chi2_contingency

from unsupervised_core.trends.kernels import find_surges, stands_out
from unsupervised_core.trends.tables import DAY, choose_unit, tabulate


def arrivals(periods, clusters, items, seed=0):
    random = np.random.default_rng(seed)
    return random.multinomial(items, random.dirichlet(np.ones(clusters)), periods)


def nightly_news(counts):
    """The new surges of each night, where a night brings one period."""
    found = []
    for night in range(1, len(counts) + 1):
        new = counts[:night] * (np.arange(night) == night - 1)[:, None]
        found += np.argwhere(find_surges(counts[:night], new).is_new).tolist()
    return found


@pytest.mark.parametrize("clusters", [2, 20, 500])
@pytest.mark.parametrize("items", [10, 300, 100_000])
def test_steady_shares_rarely_surge_however_the_volume_swings(clusters, items):
    counts = arrivals(500, clusters, items * (1 + np.arange(500) % 7))
    assert find_surges(counts, counts).is_surge.any(axis=1).mean() <= 0.01


def test_the_expected_items_are_the_periods_items_at_the_earlier_share():
    counts = np.array([[10, 30], [30, 30], [100, 100]])
    expected = find_surges(counts, counts).expected
    assert np.isnan(expected[0]).all()
    assert expected[1:].tolist() == [[15, 45], [80, 120]]


@pytest.mark.parametrize("items", range(8, 40, 3))
def test_a_surge_is_what_scipys_g_test_finds_unlikely(items):
    table = np.array([[items, 300], [40, 3000]])
    g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert stands_out(*table.reshape(4, 1), 50).tolist() == [np.exp(-g / 2) <= 0.01 / 50]


def test_a_few_strays_are_no_surge_even_where_there_never_was_an_item():
    found = stands_out(np.array([1, 4, 5]), np.full(3, 50), np.zeros(3), np.full(3, 10**7), 3)
    assert found.tolist() == [False, False, True]


def test_the_other_clusters_do_not_surge_when_a_surge_ends():
    counts = np.array([[100, 100, 100], [3000, 100, 100], [100, 100, 100]])
    assert np.argwhere(find_surges(counts, counts).is_surge).tolist() == [[1, 0]]


def test_a_lasting_rise_is_news_once_and_a_later_incident_again():
    counts = np.full((60, 20), 15)
    counts[30:, 3] = 80
    counts[[20, 40], 7] = 100
    assert nightly_news(counts) == [[20, 7], [30, 3], [40, 7]]


@pytest.mark.parametrize(
    ("daily", "unit", "rows"), [(30, "day", 70), (5, "week", 10), (1, "month", 3)]
)
def test_sparse_items_are_counted_by_the_week_or_the_month(daily, unit, rows):
    monday = np.datetime64("2024-01-01").astype(int)
    counts = np.array([[(monday + day) * DAY, 4, daily, 0] for day in range(70)])
    assert choose_unit(counts) == unit
    table, _ = tabulate(counts, unit, np.array([4]))
    assert (len(table), sum(table["items"].to_pylist())) == (rows, 70 * daily)
    assert str(table["period"][0]).startswith("2024-01-01")
