import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.modalities.items import BATCH_BYTES, read_items
from unsupervised_core.sizes import SIZES


def test_a_column_that_changes_type_in_row_500_000_loses_no_row(read, write):
    got = read(
        write("a.csv", "x,note\n" + "1,1\n2,1\n" * 250_000 + "2.5,word\nlots,1\n"), columns=["x"]
    )
    assert got.items.slice(499_999).select(["row", "content", "input.note"]).to_pylist() == [
        {"row": 499_999, "content": {"x": 2}, "input.note": "1"},
        {"row": 500_000, "content": {"x": 2.5}, "input.note": "word"},
    ]
    assert got.reasons == {500_001: '"lots" in "x" is not a number'}
    assert max(len(batch.items) for batch in got.batches) == SIZES.batch_rows


def test_the_digest_sees_any_edit_and_the_hash_only_the_features(read, write):
    before = read(write("a.csv", "text,tag\none,a\ntwo,b\nthree,c\n,d\n"))
    after = read(write("b.csv", "tag,text\nnew,zero\na,one\nB,two\nc,3\nd,\n"))

    def same(column):
        return [old == new for old, new in zip(before[column], after[column][1:], strict=True)]

    assert (same("hash"), same("digest")) == ([True, True, False], [True, False, False])
    assert before.rejects["digest"] == after.rejects["digest"]


def test_one_text_stored_in_several_ways_has_one_hash(read, write):
    texts = ["café\nau lait", " cafe\u0301\r\nau\xa0lait ", "", " \t", None]
    got = read(write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts)))
    assert (got["content"], got["input.text"]) == ([texts[0]] * 2, texts[:2])
    assert got["hash"][0] == got["hash"][1]
    assert got.reasons == dict.fromkeys([2, 3, 4], "the text is empty")


def test_a_terminal_escape_in_a_cell_is_inert_in_its_reason(read, write):
    got = read(write("a.csv", "x\n1\n2\n5\n\x1b[2J\n"))
    assert got.reasons == {3: '"\\x1b[2J" in "x" is not a number'}


def test_hive_partitions_are_columns(read, write, tmp_path):
    write("in/year=2024/city=New%20York/0.csv", "x\n1.5\n")
    write("in/year=2025/city=__HIVE_DEFAULT_PARTITION__/0.csv", "x\n2.5\n")
    got = read(tmp_path / "in")
    assert (got["input.year"], got["input.city"]) == (["2024", "2025"], ["New York", None])
    assert got["content"] == [{"x": 1.5, "year": 2024}, {"x": 2.5, "year": 2025}]


def test_small_files_share_a_task_and_a_batch(read, write, tmp_path):
    for i in range(300):
        write(f"in/{i}.jsonl", json.dumps({"text": f"text {i}"}))
    got = read(tmp_path / "in")
    assert [len(batch.items) for batch in got.batches] == [256, 44]
    assert got["content"] == [f"text {i}" for i in range(300)]


def test_a_giant_row_group_comes_in_bounded_batches(read, tmp_path):
    texts = pa.DictionaryArray.from_arrays(np.arange(800) % 2, ["a " * 25_000, "b " * 25_000])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=False)
    got = read(tmp_path / "a.parquet")
    assert got["row"] == list(range(800))
    assert BATCH_BYTES / 2 < max(batch.items.nbytes for batch in got.batches) <= BATCH_BYTES


BIG = {
    "a.csv": "A title\n\nid,text\r\n"
    + "".join(f'k{i},"row {i},\n""quoted"""\r\n' + ",\n \n" * (i % 7 == 0) for i in range(200)),
    "b.jsonl": "".join(
        f'{{"id": "k{i}", "text": "row {i}"}}\n' + "\n" * (i % 5) for i in range(200)
    ),
    "stray-quote.csv": "id,text\n"
    + "".join(f"k{i},row {i}" + '"' * (i == 150) + "\n" for i in range(200)),
}


@pytest.mark.parametrize("name", BIG)
def test_a_big_text_file_is_cut_without_moving_a_row(read, write, name, request):
    whole = read(write(name, BIG[name]))
    request.getfixturevalue("small_tasks")
    cut = read(write(name, BIG[name]))
    assert len(cut.tasks) > 2
    assert (cut["id"], cut["row"]) == ([f"k{i}" for i in range(200)], list(range(200)))
    assert cut.items.equals(whole.items)


def test_a_big_parquet_file_is_cut_by_row_groups(read, tmp_path, small_tasks):
    values = np.arange(500) * 1.5
    pq.write_table(pa.table({"x": values}), tmp_path / "a.parquet", row_group_size=30)
    got = read(tmp_path / "a.parquet", features="none")
    assert len(got.tasks) > 2
    assert (got["row"], np.ravel(got["content"]).tolist()) == (list(range(500)), values.tolist())


@pytest.mark.parametrize("name", ["a.csv", "a.npy"])
def test_a_file_that_is_replaced_between_its_tasks_fails(job_for, tmp_path, small_tasks, name):
    def save(values):
        (np.save if name == "a.npy" else np.savetxt)(tmp_path / name, values)

    save(np.arange(500) * 1.5)
    job = job_for(tmp_path / name, features="none")
    dataset = sources.open_inputs(job)
    layout = sources.detect(dataset, job, None)
    tasks = sources.split(dataset, layout, job)
    save(np.arange(501) * 2.5)
    with pytest.raises(InputError, match="changed while it was read"):
        list(read_items(tasks[1], layout, job))


def test_concat_fills_absent_columns_and_spells_conflicting_ones():
    first = pa.table({"key": [1], "input.a": [7], "input.b": [1.5], "input.c": [None]})
    second = pa.table({"key": [2], "input.A": ["x"], "input.c": [True]})
    assert sources.concat([first, second]).to_pydict() == {
        "key": [1, 2],
        "input.a": ["7", "x"],
        "input.b": [1.5, None],
        "input.c": [None, True],
    }
