import json

import pandas as pd
import pytest

from unsupervised_core.errors import InputError

RECORDS = [{"x": 1.5, "city": "Köln"}, {"x": 2, "city": "Rome"}, {"x": None, "city": "Oslo"}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SHAPES = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "bom-crlf-blank.ndjson": "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
    "array.json": json.dumps(RECORDS),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 3, "data": RECORDS}, indent=1),
    "pretty.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "lists.json": json.dumps(pd.DataFrame(RECORDS).astype(object).to_dict("list")),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "index.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "key-case.jsonl": LINES.replace('"x": 2', '"X": 2'),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_same_rows(read, write, name):
    got = read(write(name, SHAPES[name]))
    assert (got["content"], got["row"]) == (RECORDS, [0, 1, 2])


def test_an_array_is_read_across_blocks(read, write, set_sizes):
    set_sizes(json_block_chars=7)
    values = [n * 1.25 for n in range(100, 400)]
    assert read(write("a.json", json.dumps(values)), features="none")["content"] == [
        [value] for value in values
    ]


def test_a_line_of_five_megabytes_is_read_whole(read, write):
    texts = ["long " * 1_000_000 + "end", "a short one"]
    got = read(write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts)))
    assert got["content"] == texts


def test_ids_stay_as_written(read, write):
    ids = [
        '"007"',
        "7",
        "1e5",
        "100000",
        '"NA"',
        "9007199254740993",
        "18446744073709551617",
        "1.50",
    ]
    path = write("a.jsonl", "".join(f'{{"id": {i}, "text": "t"}}\n' for i in ids))
    assert read(path, id_column="id")["id"] == [i.strip('"') for i in ids]


def test_bad_records_are_rejected_and_the_rest_keep_their_rows(read, write):
    lines = [
        '{"text": "one"}',
        '{"text": "cut',
        '{"other": 1}',
        '{"a":' * 40 + "1" + "}" * 40,
        "[" * 100_000,
        '{"text": "half \\ud83d"}',
        '{"text": "deep", "b": ' + "[" * 900 + "]" * 900 + "}",
    ]
    got = read(write("a.jsonl", "\n".join(lines)), text_column="text")
    assert (got["row"], got["content"]) == ([0, 5], ["one", "half \ufffd"])
    assert got.reasons == {
        1: "the line is not valid JSON",
        2: "the text is empty",
        3: "it is nested more than 32 deep",
        4: "the line is not valid JSON",
        6: "it is nested more than 32 deep",
    }


def test_nested_objects_give_dotted_columns(read, write):
    record = {"post": {"body": "some words"}, "tags": ["a", "b"]}
    got = read(write("a.jsonl", json.dumps(record)), text_column="post.body")
    assert (got["content"], got["input.tags"]) == (["some words"], ['["a", "b"]'])


def test_an_array_of_strings_is_text(read, write):
    assert read(write("a.json", '["one", "two"]'))["content"] == ["one", "two"]


def test_a_cut_off_array_fails(read, write):
    with pytest.raises(InputError, match="not valid JSON after 2 records"):
        read(write("a.json", json.dumps(RECORDS)[:-9]))


def test_records_with_ever_new_keys_are_refused(read, write):
    records = ({f"k{i}-{j}": 1 for j in range(100)} for i in range(60))
    with pytest.raises(InputError, match="different keys"):
        read(write("a.jsonl", "\n".join(map(json.dumps, records))))
