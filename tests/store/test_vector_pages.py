"""Vectors that are copied out of their pages are those that Arrow decodes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsupervised_core.errors import StoreError
from unsupervised_core.store import vector_pages
from unsupervised_core.store.arrays import read_vectors, to_column
from unsupervised_core.store.files import Files


def vectors_table(rows, dims):
    X = np.random.default_rng(rows).standard_normal((rows, dims), np.float32)
    return pa.table({"key": np.arange(rows), "vector": to_column(X), "id": np.arange(rows)[::-1]})


def read_directly(path):
    with pa.OSFile(str(path)) as source:
        file = pq.ParquetFile(source)
        return vector_pages.read_vectors(source, file, range(file.num_row_groups))


@settings(max_examples=20)
@given(rows=st.integers(100, 3000), dims=st.sampled_from([1, 2, 7, 128, 384]))
def test_a_store_reads_the_table_that_arrow_does(tmp_path_factory, rows, dims):
    files, table = Files.at(tmp_path_factory.mktemp("store")), vectors_table(rows, dims)
    file = files.write_table("vectors.parquet", table)
    assert read_directly(files.url(file.path)).equals(table["vector"].combine_chunks())
    assert files.read_table(file).equals(pq.read_table(files.url(file.path)))
    positions = np.array([rows - 1, 0, rows // 2])
    found = files.read_rows(file, positions, ["vector", "key"])
    assert found.to_pylist() == table.select(["vector", "key"]).take(positions).to_pylist()


@pytest.mark.parametrize(
    "layout",
    [
        {"data_page_size": 8000},
        {"compression": "zstd"},
        {"use_dictionary": True},
        {"use_byte_stream_split": ["vector.list.element"]},
    ],
    ids=str,
)
def test_another_layout_is_left_to_arrow(tmp_path, layout):
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    # Pages of equal vectors have equal checksums.
    table = pa.table({"vector": to_column(np.ones((1024, 8), np.float32))})
    pq.write_table(table, tmp_path / "vectors.parquet", **plain | layout)
    assert read_directly(tmp_path / "vectors.parquet") is None


def test_a_flipped_bit_in_a_vector_is_reported(tmp_path):
    files = Files.at(tmp_path)
    file = files.write_table("vectors.parquet", vectors_table(3000, 64))
    data = bytearray((tmp_path / file.path).read_bytes())
    data[100_000] ^= 1
    (tmp_path / file.path).write_bytes(data)
    with pytest.raises(StoreError, match="cannot be read"):
        read_vectors(files, file)
