import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import needs
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.columns import vectors

X = np.arange(60, dtype=np.float32).reshape(20, 3) / 4
IDS = [f"k{i}" for i in range(20)]
LISTS = [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float16(), 3)]


def parquet(path, row_group_size=None, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


def test_every_format_gives_the_same_vectors_and_hashes(read, write, tmp_path):
    np.save(tmp_path / "a.npy", X)
    reference = read(tmp_path / "a.npy")
    paths = [
        parquet(tmp_path / f"{i}.parquet", v=pa.array(X.tolist()).cast(kind))
        for i, kind in enumerate(LISTS)
    ]
    paths += [
        write("json.csv", "v\n" + "\n".join(f'"{row}"' for row in X.tolist())),
        write("numpy.csv", "v\n" + "\n".join(f'"{row}"' for row in X)),
        write("a.jsonl", "\n".join(json.dumps({"v": row}) for row in X.tolist())),
        write("bare.jsonl", "\n".join(map(json.dumps, X.tolist()))),
        write("columns.csv", "a,b,c\n" + "\n".join(",".join(f"{v:e}" for v in r) for r in X)),
    ]
    for path in paths:
        got = read(path, features="none")
        assert np.array_equal(got.load(), X), path.name
        assert got["hash"] == reference["hash"]
        assert got.items["content"].type == pa.list_(pa.float32(), 3)


@pytest.mark.parametrize("kind", LISTS)
def test_a_sliced_list_array_keeps_its_own_rows(kind):
    matrix, faults = vectors.parse(pa.array(X.tolist()).cast(kind).slice(5, 4), 3)
    assert (matrix.tolist(), faults) == (X[5:9].tolist(), {})


def test_a_slice_of_items_loads_its_own_vectors(read, tmp_path):
    np.save(tmp_path / "a.npy", X)
    got = read(tmp_path / "a.npy")
    assert np.array_equal(list(modality_of(got.layout).load(got.items.slice(7, 2))), X[7:9])


@pytest.mark.parametrize(
    "given",
    [
        X.astype(np.float64),
        (X + 65_000).astype(np.float16),
        X.astype(np.uint8),
        X.astype(">f4"),
        X.astype(">i8"),
        np.asfortranarray(X),
        np.asfortranarray(X.reshape(10, 2, 3)),
        X[:, 0],
    ],
    ids=["f8", "f2", "u1", "big-f4", "big-i8", "fortran", "fortran-3d", "1d"],
)
def test_an_array_of_any_type_or_order_reads_as_float32(read, tmp_path, set_sizes, given):
    set_sizes(read_task_bytes=40)
    np.save(tmp_path / "a.npy", given)
    got = read(tmp_path / "a.npy")
    assert len(got.tasks) > 1
    assert np.array_equal(got.load(), given.astype(np.float32).reshape(len(given), -1))
    assert got["row"] == list(range(len(given)))


def test_an_array_of_objects_is_refused_and_not_unpickled(read, tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(InputError, match="not rows of numbers"):
        read(tmp_path / "a.npy")


def test_a_half_copied_file_fails(read, write, tmp_path):
    np.save(tmp_path / "a.npy", X)
    for path in (tmp_path / "a.npy", parquet(tmp_path / "a.parquet", v=X.tolist())):
        with pytest.raises(InputError, match="cannot be read"):
            read(write(path.name, path.read_bytes()[:-20]))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_each_bad_vector_is_rejected_with_its_reason(read, write, tmp_path, suffix):
    rows = [[1, 2], [np.nan, 2], [3, 4], [np.inf, 1], None, [1, 2, 3], [None, 1], [1e39, 0], [5, 6]]
    ids = IDS[: len(rows)]
    pairs = list(zip(ids, rows, strict=True))
    path = {
        "parquet": parquet(tmp_path / "a.parquet", id=ids, v=rows),
        "jsonl": write("a.jsonl", "\n".join(json.dumps({"id": i, "v": v}) for i, v in pairs)),
        "csv": write("a.csv", "id,v\n" + "\n".join(f'{i},"{json.dumps(v)}"' for i, v in pairs)),
    }[suffix]
    got = read(path)
    assert (got["id"], got["content"]) == (["k0", "k2", "k8"], [[1, 2], [3, 4], [5, 6]])
    words = {1: "NaN", 3: "infinity", 4: "null", 5: "length 3", 6: "null", 7: "too large"}
    assert got.reasons.keys() == words.keys()
    assert all(word in got.reasons[row] for row, word in words.items())
    assert got.rejects["id"].to_pylist() == [ids[row] for row in words]


def test_every_id_keeps_its_vector_across_parts_and_empty_files(read, write, tmp_path):
    schema = pa.schema({"id": pa.string(), "v": LISTS[0]})
    table = pa.table([IDS, X.tolist()], schema=schema)
    write("in/part-3.parquet", b"")
    for name, start, stop in [("part-10", 12, 20), ("part-2", 0, 12), ("part-1", 0, 0)]:
        with pq.ParquetWriter(tmp_path / "in" / f"{name}.parquet", schema) as writer:
            for low, high in [(start, start), (start, stop), (stop, stop)]:
                writer.write_table(table[low:high])
    got = read(tmp_path / "in")
    assert (got["id"], got["content"]) == (IDS, X.tolist())
    assert got["row"] == [*range(12), *range(8)]


def test_ids_a_vector_and_metadata_make_a_vector_job(read, tmp_path):
    texts = [f"a sentence that is number {i} of twenty" for i in range(20)]
    path = parquet(tmp_path / "a.parquet", id=IDS, text=texts, n=X[:, 0], v=X.tolist())
    got = read(path)
    assert (got.layout.kind, got.layout.dims, got["input.text"]) == ("vector", 3, texts)
    assert "input.v" not in got.items.column_names
    assert read(path, features="minilm")["content"] == texts


def test_lists_of_integers_beside_sentences_get_a_question(read, tmp_path):
    texts = [f"a sentence that is number {i} of twenty" for i in range(20)]
    with pytest.raises(InputError, match="--vector-column or --text-column"):
        read(parquet(tmp_path / "a.parquet", text=texts, tags=[[3]] * 20))


def test_two_vector_columns_get_a_question(read, tmp_path):
    path = parquet(tmp_path / "a.parquet", a=X.tolist(), b=(X + 1).tolist())
    with pytest.raises(InputError, match=r'"a" and "b"\. Choose with --vector-column'):
        read(path)
    assert read(path, vector_column="B")["content"] == (X + 1).tolist()


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([2**53 + 1, 2**53, 7], ["9007199254740993", "9007199254740992", "7"]),
        ([1e10, 2.5, 7.0], ["10000000000", "2.5", "7"]),
        (pa.array(["007", "7", "NA"]).dictionary_encode(), ["007", "7", "NA"]),
    ],
)
def test_typed_ids_are_spelled_in_full(read, tmp_path, ids, expected):
    assert read(parquet(tmp_path / "a.parquet", id=ids, v=X[:3].tolist()))["id"] == expected


def test_text_that_is_not_utf8_in_parquet_does_not_crash(read, tmp_path):
    other = pa.array([b"ok", b"\xff"]).view(pa.string())
    got = read(parquet(tmp_path / "a.parquet", v=X[:2].tolist(), other=other))
    assert got["input.other"] == ["ok", "ff"]


def test_each_file_of_the_parquet_suite_is_read_or_explained(read):
    messages = {}
    paths = sorted(needs.dataset("parquet-testing").glob("*.parquet"))
    for path in paths:
        try:
            got = read(path, date_order="mdy")
        except InputError as error:
            messages[path.stem] = str(error)
        else:
            assert len(got.load()) + len(got.rejects) == pq.read_metadata(path).num_rows, path.name
    for message in messages.values():
        assert any(s in message for s in ("nothing to cluster", "no data rows", "Choose with --"))
    assert "nothing to cluster" in messages["single_nan"]
    assert len(messages) < len(paths) / 2


def test_the_parquet_suite_gives_its_expected_values(read):
    paths = sorted(needs.dataset("parquet-testing").glob("*_expect.csv"))
    assert paths
    for path in paths:
        expected = list(csv.reader(path.read_text().splitlines()))[1:]
        got = read(path.with_name(path.name.replace("_expect.csv", ".parquet")))
        columns = [got[name] for name in got.items.column_names if name.startswith("input.")]
        rows = [["" if v is None else str(v) for v in row] for row in zip(*columns, strict=True)]
        assert rows == expected, path.name


@pytest.mark.parametrize("group_rows", [100, 61])
def test_a_huge_row_group_is_shared_and_each_row_read_once(read, tmp_path, small_tasks, group_rows):
    given = np.random.default_rng(0).random((100, 8), np.float32)
    pq.write_table(pa.table({"v": list(given)}), tmp_path / "a.parquet", row_group_size=group_rows)
    got = read(tmp_path / "a.parquet")
    assert len(got.tasks) > 2
    assert np.array_equal(got.load(), given)
    assert got["row"] == list(range(100))


@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv"])
def test_only_numbers_that_float32_would_blur_are_measured_from_an_origin(read, tmp_path, suffix):
    def saved(given):
        np.save(tmp_path / "a.npy", given)
        np.savetxt(tmp_path / "a.csv", given, delimiter=",")
        parquet(tmp_path / "a.parquet", v=given.tolist())
        return tmp_path / f"a.{suffix}"

    times = X + np.array([1.7e9, 0, 0])
    got = read(saved(times), features="none")
    assert np.array_equal(np.add(got["content"], got.layout.origin), times)
    later = read(saved(times[:3] + 500), previous=got.layout, features="none")
    assert later.layout == got.layout
    assert read(saved(times), features="none", metric="cosine").layout.origin == ()
    near = X.astype(float) * 1.01 + 1e6
    assert np.array_equal(read(saved(near), features="none")["content"], near.astype(np.float32))
