import json
import struct
import zlib
from datetime import date

import pyarrow as pa
import pytest

from tests.sources.lakehouse.tables import Delta
from unsupervised_core import sources

ROWS = pa.table(
    {
        "id": list("abcdef"),
        "shop": ["a b/%", "a b/%", "a b/%", None, "c", "c"],
        "day": [date(2024, 1, 1)] * 6,
        "size": [{"width": it / 2} for it in range(6)],
        "tags": [[{"name": it}] for it in "uvwxy"] + [None],
    }
)


def commit(table, *actions):
    log = table.path / f"_delta_log/{table.table.version() + 1:020d}.json"
    log.write_text("\n".join(map(json.dumps, actions)))


def first_commit(table, kind):
    lines = (table.path / f"_delta_log/{0:020d}.json").read_text().splitlines()
    return next(it[kind] for it in map(json.loads, lines) if kind in it)


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_partition_values_and_mapped_and_added_columns_are_read(read, tmp_path, mapping):
    settings = {"delta.columnMapping.mode": mapping}
    table = Delta(tmp_path, ROWS, partition_by=["shop", "day"], configuration=settings)
    table.table.alter.add_columns(table._library.Field("added", "string"))
    got = read(table.path, columns="size.width").items.sort_by("id").to_pydict()
    assert (got["input.shop"], got["input.day"]) == (ROWS[1].to_pylist(), ROWS[2].to_pylist())
    assert got["input.size.width"] == [it / 2 for it in range(6)]
    assert got["input.tags"] == [*(f'[{{"name": "{it}"}}]' for it in "uvwxy"), None]
    assert got["input.added"] == [None] * 6


def test_a_renamed_column_has_its_new_name(read, tmp_path):
    table = Delta(tmp_path, ROWS, configuration={"delta.columnMapping.mode": "name"})
    metadata = first_commit(table, "metaData")
    metadata["schemaString"] = metadata["schemaString"].replace('"name":"shop"', '"name":"store"')
    commit(table, {"metaData": metadata})
    assert read(table.path)["input.store"] == table.rows()["store"].to_pylist() != [None] * 6


def test_a_deletion_vector_hides_its_rows_and_changes_the_version(read, job_for, tmp_path):
    """The library reads deletion vectors and writes none, so this one follows the protocol."""
    from pyroaring import BitMap

    (folder := tmp_path / "a b").mkdir()
    rows = ROWS.set_column(1, "shop", [["a b/%"] * 6])
    settings = {"delta.enableDeletionVectors": "true"}
    table = Delta(folder, rows, partition_by="shop", configuration=settings)
    before = sources.open_inputs(job_for(table.path)).snapshot
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([1, 3]).serialize()
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (file := tmp_path / "vector.bin").write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1, "cardinality": 2}
    add = first_commit(table, "add")
    commit(
        table,
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": len(bitmap)}}},
    )
    got = read(table.path)
    assert got["id"] == table.rows()["id"].to_pylist() == list("acef")
    assert got["row"] == [0, 2, 4, 5]
    assert sources.open_inputs(job_for(table.path)).snapshot != before
