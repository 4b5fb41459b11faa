import numpy as np
import pytest
from scipy.stats import binomtest

from unsupervised_core.labels.pick.kernels.intervals import Outcome, Population, accuracy, median


def test_among_very_many_items_the_interval_is_clopper_and_pearsons():
    whole = Population(10**7, labelled=200, later=0, unseen=0)
    expected = binomtest(150, 200).proportion_ci(0.99)
    assert accuracy(Outcome(150, 50, 0), whole, 0.99) == pytest.approx((0.75, *expected), abs=1e-4)


@pytest.mark.parametrize("twist", ["none", "skips errors", "errors labelled", "bad newcomers"])
@pytest.mark.parametrize("rate", [0.5, 0.97])
def test_the_interval_covers_the_truth_as_often_as_it_says(twist, rate):
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        right = random.random(1000) < rate
        drawn, rest = right[:80], right[80:]
        skipped = (~drawn).sum() // 2 * (twist == "skips errors")
        later = (~rest).sum() * (twist == "errors labelled")
        unseen = 200 * (twist == "bad newcomers")
        sample = Outcome(drawn.sum(), (~drawn).sum() - skipped, skipped)
        whole = Population(1100 + unseen, 180 - skipped + later, later, unseen)
        estimate, low, high = accuracy(sample, whole, 0.9)
        assert 0 <= low <= estimate <= high <= 1
        covered.append(low <= (whole.labelled + rest.sum()) / whole.items <= high)
    assert np.mean(covered) >= 0.88


def test_the_medians_interval_is_the_sign_tests():
    # Tables give the 6th and the 15th of 20 values for 95%.
    assert median(np.arange(1.0, 21), 0, 0.95) == (10.5, 6, 15)
    assert median(np.arange(1.0, 19), 2, 0.95) == (9.5, 4, 15)
    assert median(np.arange(1.0, 6), 0, 0.95) is None
