import numpy as np
import onnx
import pytest

from tests.numerics.products import FOLDER, GRAPHS
from unsupervised_core.numerics.int8 import WEIGHT_LIMIT, multiply


@pytest.mark.parametrize("n_rows", [1, 2, 67])
def test_the_largest_codes_and_weights_do_not_saturate(n_rows):
    codes = np.full((n_rows, 1000), 255, np.uint8)
    weights = np.tile(np.int8([WEIGHT_LIMIT, -WEIGHT_LIMIT]), (1000, 20))
    expected = np.tile([255_000 * WEIGHT_LIMIT, -255_000 * WEIGHT_LIMIT], (n_rows, 20))
    np.testing.assert_array_equal(multiply(codes, weights), expected)


@pytest.mark.parametrize(("left", "right"), [("u1", "i1"), ("f4", "f4"), ("f8", "f8")])
def test_the_product_is_that_of_whole_numbers(left, right):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(0, 256, (37, 53)), rng.integers(-64, 65, (53, 19))
    found = multiply(codes.astype(left), weights.astype(right))
    np.testing.assert_array_equal(found, codes @ weights)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_shipped_graph_is_what_its_source_says(name):
    assert onnx.load(FOLDER / name) == onnx.parser.parse_model(GRAPHS[name])
