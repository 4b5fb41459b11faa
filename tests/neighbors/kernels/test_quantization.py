import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels.quantization import grid_for, quantize


@given(st.integers(1, 200), st.floats(-6, 6), st.sampled_from([0, 1e6]))
def test_rounding_moves_a_distance_by_no_more_than_the_errors(dims, exponent, offset):
    X = (mixture(40, dims) * 10**exponent + offset).astype(np.float32)
    grid = grid_for(X[:10])  # so that some rows are clipped
    rounded = quantize(X, grid)
    moved = distances_to(rounded.codes, rounded.codes) - distances_to(X, X) / grid.step
    assert (np.abs(moved) <= (rounded.errors + rounded.errors[:, None]) * (1 + 1e-4)).all()
