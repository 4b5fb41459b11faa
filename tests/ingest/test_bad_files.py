"""Nights on which a file lacks a column, is cut off, or has its rows numbered anew."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unsupervised_core as uc
from tests.samples import Words, by_id, texts, write_csv
from unsupervised_core.errors import BadRunError


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".txt":
        path.write_text("".join(row["text"] + "\n" for row in rows))
    else:
        write_csv(path, **{key: [row[key] for row in rows] for key in rows[0]})
    return path


def people(day, wage="wage"):
    rows = [{"id": f"d{day}p{n}", "age": 20 + n * 7 % 30} for n in range(30)]
    return [row | {wage: n * n + day + 0.5} if wage else row for n, row in enumerate(rows)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_feature_column_that_a_file_lacks_or_renames_fails_any_night(run, tmp_path, suffix):
    folder = save(tmp_path / f"in/day1.{suffix}", people(1)).parent
    run(folder)
    for wage in ("pay", None):
        save(folder / f"day2.{suffix}", people(2, wage))
        for out in ("store", "new"):
            with pytest.raises(uc.InputError, match=rf'day2\.{suffix} has no column "wage"'):
                run(folder, out=tmp_path / out)
    assert not (tmp_path / "new").exists()
    assert run(folder, exclude=["wage"]).status()["items"] == 60


def test_a_json_file_may_lack_a_key_that_few_records_have(run, tmp_path):
    rows = [row if n < 2 else {**row, "wage": None} for n, row in enumerate(people(1))]
    save(tmp_path / "in/day1.jsonl", rows)
    save(tmp_path / "in/day2.jsonl", people(2, None))
    assert run(tmp_path / "in", columns=["age", "wage"]).status()["items"] == 60


def test_a_renamed_text_column_is_named_on_the_first_night(run, tmp_path):
    save(tmp_path / "in/a.csv", [{"text": it, "n": len(it) % 3} for it in texts(range(10))])
    save(tmp_path / "in/b.csv", [{"body": it, "n": len(it) % 3} for it in texts(range(10, 40))])
    with pytest.raises(uc.InputError, match=r'b\.csv has no column "text"'):
        run(tmp_path / "in", features=Words())


TEXTS = texts(range(40))
FILES = {
    "ids.csv": [{"id": f"t{n}", "text": text} for n, text in enumerate(TEXTS)],
    "quoted.csv": [{"text": f"Hi,\n{text}", "votes": 100 + n} for n, text in enumerate(TEXTS)],
    "rows.jsonl": [{"text": text} for text in TEXTS],
    "lines.txt": [{"text": text} for text in TEXTS],
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_now_ends_within_a_record_fails_the_night(run, tmp_path, name):
    whole = save(file := tmp_path / name, FILES[name]).read_bytes()
    good = run(file, features=Words(), neighbors=0).commit.run
    file = tmp_path / "moved" / name if name == "ids.csv" else file
    shorter = save(file, FILES[name][:38]).read_bytes()
    # In the last cell, in the first, in the middle, and at a line break within quotes.
    ends = [len(whole.rstrip()) - 1, len(shorter) + 2, len(shorter) + 25]
    for end in ends + [len(shorter) + 5] * (name == "quoted.csv"):
        file.write_bytes(whole[:end])
        with pytest.raises(BadRunError, match=f"{name} is cut off"):
            run(file, features=Words(), neighbors=0, append=end == ends[0])
    assert uc.open(tmp_path / "store").commit.run == good

    file.write_bytes(shorter.rstrip())
    assert run(file, features=Words(), neighbors=0).status()["items"] == 38


def test_files_without_a_last_line_break_may_change_in_any_way(run, tmp_path):
    def night(lines, footer):
        (tmp_path / "a.csv").write_text(
            "\n".join(["text,n", *(f"{it},1" for it in lines), *footer])
        )
        return run(tmp_path / "a.csv", features=Words(), neighbors=0).status()["items"]

    assert night(TEXTS, []) == 40
    assert night([*TEXTS[:38], "the last row is another"], []) == 39
    assert night(TEXTS[:37], ["(37 rows)"]) == 37
    assert night([*TEXTS[:37], "a row"], ["a new row is still being writ"]) == 38


@pytest.fixture
def keyed(run, tmp_path):
    def night(contents, **job):
        file = write_csv(tmp_path / "in.csv", id=range(1, len(contents) + 1), text=contents)
        return run(file, features=Words(), neighbors=0, **job)

    return night


def label(tmp_path, id):
    uc.import_labels(
        tmp_path / "store", write_csv(tmp_path / "labels.csv", id=[id], label=["mine"])
    )


def test_an_edit_under_a_database_key_keeps_its_label(keyed, tmp_path):
    keyed(TEXTS)
    label(tmp_path, "5")
    results = keyed([*TEXTS[:4], "the fifth is edited", *TEXTS[5:], "and one is new"])
    assert by_id(results, "labels", "label") == {"5": "mine"}
    assert (results.status()["items_new"], results.status()["items_edited"]) == (1, 1)


def test_contents_that_shift_along_counted_ids_fail_the_night(keyed, tmp_path):
    keyed(TEXTS)
    label(tmp_path, "5")
    edited = [f"{text} again" for text in TEXTS[:15]]
    for contents in (
        TEXTS[1:],
        ["a new first row", *TEXTS],
        [*TEXTS[:38], TEXTS[39]],
        [*edited, *TEXTS[15:35], *TEXTS[36:]],
        TEXTS[::-1],
        texts(range(100, 140)),
    ):
        with pytest.raises(BadRunError, match='column "id" seem to be row numbers'):
            keyed(contents)

    shutil.copytree(tmp_path / "store", tmp_path / "copy", symlinks=True)
    assert keyed(TEXTS[1:], id_column="id", out=tmp_path / "copy").status()["items"] == 39
    results = keyed(TEXTS[1:], id_column="")
    [id] = by_id(results, "labels", "label")
    assert by_id(results, "items", "row")[id] == 3


def test_a_store_with_ids_from_content_keeps_them_beside_a_counted_column(keyed):
    before = by_id(keyed(TEXTS, id_column=""), "items", "key")
    assert by_id(keyed(["a new first row", *TEXTS]), "items", "key").items() > before.items()


def test_edits_among_few_distinct_rows_are_no_shift_but_a_shift_is(run, tmp_path):
    random = np.random.default_rng(0)

    def night(rows):
        file = write_csv(
            tmp_path / "in.csv", id=range(1, len(rows) + 1), a=rows[:, 0], b=rows[:, 1]
        )
        return run(file, neighbors=0)

    night(random.integers(2, 6, (300, 2)))
    night(rows := random.integers(2, 6, (300, 2)))
    with pytest.raises(BadRunError, match="moved to other ids"):
        night(rows[1:])


def test_header_rows_in_many_small_files_are_no_bad_night(run, tmp_path):
    for day in range(12):
        save(
            tmp_path / f"in/{day}.csv",
            [{"id": "", "age": "years", "wage": "EUR"}, *people(day)[:4]],
        )
    assert run(tmp_path / "in", neighbors=0).status()["items"] == 48


def numbered(path, contents, first=1):
    path.parent.mkdir(exist_ok=True)
    return write_csv(path, id=range(first, first + len(contents)), text=contents)


def test_appended_exports_may_each_be_numbered_from_one(run, tmp_path):
    for day, contents in enumerate((TEXTS[:25], TEXTS[20:])):
        file = numbered(tmp_path / f"{day}.csv", contents)
        results = run(file, features=Words(), neighbors=0, append=True)
    assert results.status()["items"] == 40


def test_a_second_file_numbered_from_one_is_no_clash_and_labels_stay(run, tmp_path):
    def night(name, contents):
        return run(numbered(tmp_path / "in" / name, contents).parent, features=Words(), neighbors=0)

    night("a.csv", TEXTS[:25])
    label(tmp_path, "5")
    assert "5" in by_id(night("b.csv", TEXTS[:30]), "labels", "label")  # a later dump of one table
    results = night("b.csv", TEXTS[25:])
    [id] = by_id(results, "labels", "label")
    assert results.status()["items"] == 40
    assert by_id(results, "items", "source")[id].endswith("a.csv")
    assert by_id(results, "items", "row")[id] == 4


@pytest.mark.parametrize(("count", "append"), [(4, True), (130, True), (130, False)])
def test_new_rows_never_take_over_counted_ids_however_many_they_are(keyed, count, append):
    keyed(TEXTS)
    with pytest.raises(BadRunError, match="most contents are new"):
        keyed(texts(range(100, 100 + count)), append=append)


def test_an_appended_file_may_hold_nothing_but_edits(keyed, run, tmp_path):
    keyed(TEXTS)
    edits = numbered(tmp_path / "edits.csv", [f"{it} again" for it in TEXTS[25:]], first=26)
    status = run(edits, features=Words(), neighbors=0, append=True).status()
    assert (status["items"], status["items_edited"]) == (40, 15)


def test_an_optional_json_key_may_be_absent_for_a_day_but_not_renamed(run, tmp_path):
    def day(number, key):
        some, rest = people(number, key)[:15], people(number, None)[15:]
        return save(tmp_path / f"in/day{number}.jsonl", some + rest).parent

    run(day(1, "bonus"), neighbors=0)
    with pytest.raises(uc.InputError, match=r'day2\.jsonl has no column "bonus"'):
        run(day(2, "extra"), neighbors=0)
    assert run(day(2, None), neighbors=0).status()["items"] == 60
