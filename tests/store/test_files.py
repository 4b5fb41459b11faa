import numpy as np
import pyarrow as pa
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
