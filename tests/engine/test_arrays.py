import dask.array as da
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.engine.arrays import fold, map_reduce, map_rows, on_sample

lengths = st.lists(st.integers(0, 9), min_size=1, max_size=25).filter(any)


def numbered(chunks):
    rows = np.arange(sum(chunks))[:, None]
    return rows, da.from_array(rows, (tuple(chunks), 1))


@given(lengths)
def test_every_row_is_reduced_once_and_in_order(chunks):
    rows, array = numbered(chunks)
    np.testing.assert_array_equal(map_reduce(array, np.negative, np.concatenate), -rows)
    assert fold(array, lambda seen, chunk: [*seen, *chunk[:, 0]], []) == list(range(len(rows)))


@given(lengths, st.integers(1, 60))
def test_a_sample_does_not_depend_on_the_chunks(chunks, size):
    rows, array = numbered(chunks)
    drawn = on_sample(array, size, 7, np.ravel)
    assert len(set(drawn)) == min(size, len(rows))
    np.testing.assert_array_equal(drawn, on_sample(rows, size, 7, np.ravel))


def test_a_sample_is_spread_over_the_array_and_follows_the_seed():
    rows, _ = numbered([10_000])
    first, second = (on_sample(rows, 100, seed, np.ravel) for seed in (0, 1))
    assert np.bincount(first // 1000).tolist() == [10] * 10
    assert set(first) != set(second)


def test_mapped_rows_of_a_dask_array_stay_lazy():
    rows, array = numbered([3, 4])
    mapped = map_rows(array, np.ravel, np.empty(0, rows.dtype))
    assert mapped.chunks == ((3, 4),)
    assert mapped.compute().tolist() == list(range(7))
