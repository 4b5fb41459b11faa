import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.labels.encoding import LabelProfile


def profile(labels, decimal=None):
    distinct, counts = np.unique(labels, return_counts=True)
    return LabelProfile.of(pa.array(distinct), counts, decimal)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["cat", "dog", "7"], "classes"),
        (["true", "false"], "classes"),
        (["unknown"], "classes"),
        (["007", "12", "350"], "classes"),
        (["1a", "1b", "2a"], "classes"),
        (["0.0", "1.0"], "classes"),
        (["1.5", "2", "1e-3", "NA"], "quantities"),
        (["3,5", "4"], "quantities"),
        (["$3.50", "$12"], "quantities"),
        (["250", "730"], None),
        (["1.1", "1.10", "1.2"], None),
        (["1", "2", "3", "3"], None),
        (["1.1", "1.1", "1.2", "1.2"], None),
    ],
)
def test_spelling_settles_only_what_it_can(labels, task):
    assert profile(labels).task == task


@pytest.mark.parametrize(
    ("labels", "decimal", "values"),
    [
        (["3,5", "1,250", "1.000,5"], None, [3.5, 1.25, 1000.5]),
        (["3.5", "1,250", "-2"], None, [3.5, 1250, -2]),
        (["1.250", "7"], None, [1.25, 7]),
        (["1,250", "7"], ",", [1.25, 7]),
        (["2.5 kg", "3", "n/a"], None, [2.5, 3, np.nan]),
    ],
)
def test_the_other_labels_settle_the_decimal_mark(labels, decimal, values):
    encoder = profile(labels, decimal).encoder
    assert encoder.first_error(pa.array(labels)) is None
    np.testing.assert_array_equal(encoder.encode(pa.array(labels)), values)


@pytest.mark.parametrize(("label", "remedy"), [("1,250", "--decimal"), ("inf", "--task classes")])
def test_a_label_that_cannot_be_read_is_named(label, remedy):
    error = profile(["7", label]).encoder.first_error(pa.array(["7", label]))
    assert f'"{label}"' in error
    assert remedy in error
