import csv
import json
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unsupervised_core as uc
from tests.samples import Words, blobs, by_id, texts, write_csv, write_vectors

IDS = ["007", "7", "1e5", "NA", "9007199254740993", "-5"]
HOSTILE = ['=HYPERLINK("x")', "@SUM(1)", "+1+1", "\t=1", "<r><t>a</t></r>", 'say "hi",\nbye']


@pytest.fixture(scope="module")
def results(scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    columns = {"ID": IDS, "text": texts(range(6)), "Cluster": HOSTILE}
    job = {"features": Words(), "id_column": "ID", "text_column": "text", "clusters": 2}
    file = write_csv(folder / "in.csv", **columns)
    return uc.run(uc.Job(inputs=file, out=folder / "store", scheduler=scheduler, **job))


def read_back(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    if path.suffix == ".csv":
        with path.open(newline="") as stream:
            return list(csv.DictReader(stream))
    header, *rows = openpyxl.load_workbook(path).active.iter_rows()
    assert all(cell.data_type != "f" for row in rows for cell in row)
    return [{h.value: c.value for h, c in zip(header, row, strict=True)} for row in rows]


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl", ".csv", ".xlsx"])
def test_ids_and_texts_come_out_as_written_and_never_as_formulas(results, tmp_path, suffix):
    assert results.export("items", tmp_path / f"out{suffix}", with_input=True) == 6
    rows = read_back(tmp_path / f"out{suffix}")

    assert [row["id"] for row in rows] == IDS
    assert [row["text"] for row in rows] == texts(range(6))
    assert {row["id"]: int(row["cluster"]) for row in rows} == by_id(results, "items", "cluster")
    quoted = [f"'{text}" for text in HOSTILE[:4]] + HOSTILE[4:]
    assert [row["input_Cluster"] for row in rows] == (quoted if suffix == ".csv" else HOSTILE)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_lists_become_json_in_a_cell(results, tmp_path, suffix):
    results.export("neighbors", tmp_path / f"out{suffix}", with_input=True)
    found = {
        it["id"]: json.loads(it["neighbor_ids"]) for it in read_back(tmp_path / f"out{suffix}")
    }
    assert found == by_id(results, "neighbors", "neighbor_ids")


def test_an_empty_table_still_has_its_header(results, tmp_path):
    results.export("rejects", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["source", "row", "id", "reason"]


def test_nights_with_other_columns_export_as_one_table(run, tmp_path):
    vectors, _ = blobs(8)
    for night, extra in enumerate(
        [{"note": [1, 2, 3, 4]}, {"note": list("abcd"), "new": [0.5] * 4}]
    ):
        ids = [f"n{night}-{n}" for n in range(4)]
        file = write_vectors(tmp_path / "in.parquet", vectors[4 * night :][:4], ids)
        pq.write_table(pa.table(pq.read_table(file).to_pydict() | extra), file)
        results = run(file, append=True)
    results.export("features", tmp_path / "out.parquet", with_input=True)

    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table["note"] == list("1234abcd")
    assert table["new"] == [None] * 4 + [0.5] * 4
    assert table["vector"] == vectors.tolist()


def test_an_export_never_overwrites_the_input_or_the_store(results, tmp_path):
    for table, to, message in [
        ("items", results.manifest.job["inputs"][0], "run's input"),
        ("items", results.status()["tables"]["items"][0], "store's own files"),
        ("items", tmp_path / "out.txt", ".parquet, .csv"),
        ("itmes", tmp_path / "out.csv", "It has changes, clusters, duplicates, features, items"),
    ]:
        with pytest.raises(uc.InputError, match=message):
            results.export(table, to)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("given", ["in", "in/*.parquet"])
def test_a_file_inside_an_input_folder_or_glob_is_not_overwritten(run, tmp_path, given):
    (tmp_path / "in").mkdir()
    file = write_vectors(tmp_path / "in/a.parquet", blobs(8)[0])
    results = run(tmp_path / given)
    with pytest.raises(uc.InputError, match="would be lost"):
        results.export("items", file)
    with pytest.raises(uc.InputError, match="next run would read it"):
        results.export("items", tmp_path / "in/b.parquet")
    if given != "in":
        assert results.export("items", tmp_path / "in/out/b.parquet") == 8


def test_a_parquet_inputs_types_come_back_as_they_were(run, tmp_path):
    file = write_vectors(tmp_path / "in.parquet", blobs(2)[0])
    extra = {
        "when": pa.array([1, 10**18 + 1], pa.timestamp("ns", "Europe/Berlin")),
        "price": pa.array([Decimal("1.10"), None]),
        "tags": pa.array([["a"], []]),
        "raw": pa.array([b"\xff", b""]),
        "void": pa.nulls(2),
    }
    pq.write_table(pa.table(pq.read_table(file).to_pydict() | extra), file)
    results = run(file)
    for suffix in (".csv", ".xlsx", ".jsonl", ".parquet"):
        results.export("items", tmp_path / f"out{suffix}", with_input=True)
    # Lists and bytes are kept as text.
    expected = pa.table(extra | {"tags": ['["a"]', "[]"], "raw": ["ff", ""]})
    assert pq.read_table(tmp_path / "out.parquet").select(list(extra)) == expected
