import json
import shutil
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.lakehouse.tables import Iceberg
from unsupervised_core import sources
from unsupervised_core.errors import InputError

ROWS = pa.table({"id": list("abcd"), "x": [1.5, 2.5, 4.0, 8.0], "shop": list("ppqq")})


@pytest.fixture
def iceberg(tmp_path):
    return Iceberg(tmp_path, ROWS)


def commit_deletes(table, path, content="POSITION_DELETES", form="PARQUET"):
    """The library applies delete files and writes none, as Spark and Flink do."""
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.typedef import Record

    file = DataFile.from_args(
        content=DataFileContent[content],
        file_path=path.as_uri(),
        file_format=FileFormat[form],
        partition=Record(),
        record_count=2,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as files:
        files.append_data_file(file)


def test_a_catalog_a_folder_and_a_metadata_file_name_a_table(iceberg, read, monkeypatch):
    from pyiceberg.utils.config import Config

    older = iceberg.table.metadata_location
    iceberg.delete("id = 'a'")
    for name, value in iceberg.settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name.upper()}", value)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
    assert read("iceberg://lake/shop.tickets")["id"] == read(iceberg.path)["id"] == list("bcd")
    assert read(older)["id"] == list("abcd")
    for wrong in ("iceberg://lake/shop.other", "iceberg://sea/shop.tickets"):
        with pytest.raises(InputError, match="the catalog's settings"):
            read(wrong)


def test_two_candidates_for_the_current_metadata_are_refused(iceberg, read):
    newest = max(iceberg.path.glob("metadata/*.metadata.json"))
    shutil.copy(newest, newest.with_name(f"{newest.name[:6]}failed.metadata.json"))
    with pytest.raises(InputError, match="Only its catalog can tell"):
        read(iceberg.path)


def test_columns_go_by_their_ids_and_imported_files_by_the_name_mapping(iceberg, read, tmp_path):
    from pyiceberg.types import StringType

    pq.write_table(ROWS.set_column(0, "id", [list("efgh")]), tmp_path / "imported.parquet")
    with iceberg.table.update_schema() as schema:
        schema.delete_column("shop")
    with iceberg.table.update_schema() as schema:
        schema.add_column("shop", StringType())
    iceberg.table.add_files([str(tmp_path / "imported.parquet")])
    with iceberg.table.update_schema() as schema:
        schema.rename_column("x", "price")
    got, expected = read(iceberg.path), iceberg.rows().sort_by("id").to_pydict()
    assert got["input.price"] == expected["price"] == ROWS["x"].to_pylist() * 2
    assert got["input.shop"] == expected["shop"] == [None] * 4 + list("ppqq")


def write_position_deletes(path, data_file):
    pq.write_table(pa.table({"file_path": [data_file] * 2 + ["other"], "pos": [0, 2, 1]}), path)


def write_deletion_vector(path, data_file):
    from pyroaring import BitMap

    bitmap = bytes.fromhex("d1d33964") + struct.pack("<QI", 1, 0) + BitMap([0, 2]).serialize()
    blob = struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    about |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [about]}).encode()
    path.write_bytes(
        b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
    )


@pytest.mark.parametrize(
    ("form", "write"), [("PARQUET", write_position_deletes), ("PUFFIN", write_deletion_vector)]
)
def test_a_delete_file_hides_its_rows_and_changes_the_version(iceberg, read, job_for, form, write):
    before = sources.open_inputs(job_for(iceberg.path)).snapshot
    [data_file] = iceberg.data_files()
    write(path := iceberg.path / "data/deletes", data_file.as_uri())
    commit_deletes(iceberg.table, path, form=form)
    got = read(iceberg.path)
    assert got["id"] == iceberg.rows()["id"].to_pylist() == ["b", "d"]
    assert got["row"] == [1, 3]
    assert sources.open_inputs(job_for(iceberg.path)).snapshot != before


def test_equality_deletes_are_refused(iceberg, read):
    pq.write_table(ROWS.select(["id"]), path := iceberg.path / "data/deletes")
    commit_deletes(iceberg.table, path, "EQUALITY_DELETES")
    with pytest.raises(InputError, match="equality deletes"):
        read(iceberg.path)
