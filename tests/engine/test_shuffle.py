import tempfile

import dask
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsupervised_core.engine.shuffle import FileShuffle, MemoryShuffle, shuffle_by_hash
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files

SCHEMA = pa.schema({"to": pa.int64(), "origin": pa.string()})


@pytest.mark.parametrize("through_files", [False, True])
@settings(max_examples=15)
@given(st.integers(1, 40), st.sampled_from([2, 3, 16]), st.data())
def test_each_row_reaches_its_partition_in_input_order(through_files, partitions, fan_out, data):
    targets = st.lists(st.integers(0, partitions - 1), max_size=20)
    rows = [
        [{"to": to, "origin": f"{number}/{at}"} for at, to in enumerate(part)]
        for number, part in enumerate(data.draw(st.lists(targets, min_size=1, max_size=20)))
    ]
    executor = Executor(scheduler="sync")

    with (
        tempfile.TemporaryDirectory() as folder,
        SIZES.override(memory_shuffle_fan_out=fan_out, file_shuffle_fan_out=fan_out),
    ):
        shuffle = FileShuffle(Files.at(folder), "scratch") if through_files else MemoryShuffle()
        written = [
            call(shuffle.write, str(number), pa.Table.from_pylist(part, SCHEMA), partitions)
            for number, part in enumerate(rows)
        ]
        handles = shuffle.route(executor, written, partitions)
        tables = executor.compute([call(shuffle.read, handle) for handle in handles])

    assert [table and table.to_pylist() for table in tables] == [
        [row for part in rows for row in part if row["to"] == to] or None
        for to in range(partitions)
    ]


def test_dictionary_columns_are_shuffled_on_a_disk_and_on_s3(place):
    table = pa.table({"to": [1, 0, 1], "kind": pa.array([*"aba"]).dictionary_encode()})
    shuffle = FileShuffle(Files.at(place), "scratch")
    written = shuffle.write("rows", pa.concat_tables([table, table[1:]]), 2)
    first, second = shuffle.route(Executor(), [written], 2)
    assert shuffle.read(first).to_pydict() == {"to": [0, 0], "kind": ["b", "b"]}
    assert shuffle.read(second).to_pydict() == {"to": [1, 1, 1], "kind": ["a", "a", "a"]}


def test_equal_values_meet_in_one_bucket_and_nulls_are_dropped():
    tables = [share(pa.table({"id": [*"abcdefgh", None]})) for _ in range(3)]
    buckets = dask.compute(*shuffle_by_hash(tables, 4, by="id"), scheduler="sync")
    counts = [it for bucket in buckets for it in bucket["id"].value_counts().to_pylist()]
    assert sorted((it["values"], it["counts"]) for it in counts) == [(it, 3) for it in "abcdefgh"]
