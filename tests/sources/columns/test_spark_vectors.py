import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from unsupervised_core.sources.columns.arrow import CHUNK_BYTES, bounded_slices, row_batch

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def as_spark(vector, is_sparse):
    if vector is None or not is_sparse:
        return vector and {"type": 1, "values": vector}
    indices = [at for at, it in enumerate(vector) if it]
    values = [vector[at] for at in indices]
    return {"type": 0, "size": len(vector), "indices": indices, "values": values}


def table_of(cells):
    return pa.table({"features": pa.array(cells, VECTOR)})


vectors = st.none() | st.lists(st.sampled_from([0.0, 0.0, 1.5, -2.0]), min_size=1, max_size=5)


@given(st.lists(st.tuples(vectors, st.booleans()), min_size=2))
def test_dense_and_sparse_rows_give_the_vectors_that_they_stand_for(rows):
    table = table_of([as_spark(*it) for it in rows])
    assert row_batch(table[1:], 0).table["features"].to_pylist() == [it for it, _ in rows[1:]]


def test_a_row_that_contradicts_itself_is_a_reject(read, tmp_path):
    good = as_spark([0, 1.5, 0], True)
    cells = [good, good | {"indices": [3]}, good | {"values": []}, as_spark([1, 2, 3], False)]
    pq.write_table(table_of(cells), tmp_path / "a.parquet")
    got = read(tmp_path / "a.parquet")
    assert (got["content"], list(got.reasons)) == ([[0, 1.5, 0], [1, 2, 3]], [1, 2])


def test_batches_are_cut_by_their_dense_size():
    table = table_of([{"type": 0, "size": 60_000, "indices": [7], "values": [1]}] * 1000)
    assert row_batch(next(bounded_slices(table)), 0).table.nbytes < 2 * CHUNK_BYTES
