import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.brute_force import distances_to, mixture
from unsupervised_core.neighbors.kernels.quantization import Grid
from unsupervised_core.neighbors.kernels.residuals import encode_cells
from unsupervised_core.neighbors.kernels.topk import Precision

ARRAYS = st.builds(
    lambda dims, exponent, offset: (mixture(40, dims) * 10**exponent + offset).astype(np.float32),
    st.integers(1, 200),
    st.floats(-6, 6),
    st.sampled_from([0, 1e6]),
)


@given(ARRAYS)
def test_a_code_distance_exceeds_the_true_one_by_no_more_than_the_error(X):
    grid = Grid.fit(X[:10])  # so that some rows are clipped
    codes = grid.quantize(X).codes
    excess = distances_to(codes, codes) - distances_to(X, X) / grid.step
    assert excess.max() <= Precision.of(grid, exact=True).error


@given(ARRAYS)
def test_stored_codes_bound_distances_and_radii(X):
    starts, offsets = np.array([0, len(X)]), X - X[0].astype(np.float64)
    codes, true = encode_cells(X, np.arange(len(X)), X[:1], starts), distances_to(X, X)
    bounds = codes.lower_bounds(offsets, exact=True)
    assert (bounds <= true * (1 + 1e-5)).all()
    assert (true - bounds <= 0.03 * X.shape[1] ** 0.5 * true[0].max() + 1e-30).all()
    assert true[0].max() <= codes.cell_radii(starts)[0]
