import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.numerics.histogram import histogram, quantile

distances = st.lists(st.just(0.0) | st.floats(1e-20, 1e20), min_size=1, max_size=40)


@given(distances, distances, st.sampled_from([0.5, 0.95]))
def test_a_quantile_of_two_chunks_is_within_a_hundredth(first, second, share):
    counts = histogram(np.float32(first)) + histogram(np.float32(second))
    expected = np.quantile(first + second, share, method="inverted_cdf")
    assert quantile(counts, share) == pytest.approx(expected, rel=0.01, abs=0)
