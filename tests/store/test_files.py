import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unsupervised_core.store.arrays import read_vectors, to_column
from unsupervised_core.store.files import Files

VECTORS = np.arange(400, dtype=np.float32).reshape(100, 4)


@pytest.mark.parametrize("places", [[], [99], [98, 0, 98, 41], list(range(100))])
def test_some_rows_are_those_of_the_whole_table(places, tmp_path, set_sizes):
    set_sizes(vector_row_group_bytes=7 * VECTORS[0].nbytes)
    chunks = pa.chunked_array([to_column(VECTORS[:10]), to_column(VECTORS[10:])])
    files = Files.at(tmp_path)
    file = files.write_table("vectors.parquet", pa.table({"vector": chunks}))
    with files.parquet(file) as opened:
        assert opened.num_row_groups == 15

    assert np.array_equal(read_vectors(files, file, np.array(places, np.int64)), VECTORS[places])


@pytest.mark.parametrize("columns", [None, ["vector"], ["vector", "absent", "key"]])
@pytest.mark.parametrize("group_bytes", [200, 8 << 20], ids=["one page", "several pages"])
@pytest.mark.parametrize("vectors", [VECTORS, VECTORS[:0], np.zeros((40_000, 4), np.float32)])
def test_a_table_of_vectors_is_read_as_arrow_reads_it(
    vectors, group_bytes, columns, tmp_path, set_sizes
):
    set_sizes(vector_row_group_bytes=max(group_bytes, vectors.nbytes // 50))
    files, keys = Files.at(tmp_path), np.arange(len(vectors))
    table = pa.table({"key": keys, "vector": to_column(vectors), "id": keys.astype(str)})
    file = files.write_table("vectors.parquet", table)
    expected = pq.ParquetFile(tmp_path / file.path).read(columns)
    assert files.read_table(file, columns).equals(expected)
