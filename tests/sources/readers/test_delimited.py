import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import needs
from unsupervised_core.errors import InputError

CLEAN = "id,weight,city\n007,1.5,Paris\nb,20.25,Rome\nc,-3,Paris\nd,4,Oslo\n"
ROWS = [
    {"weight": 1.5, "city": "Paris"},
    {"weight": 20.25, "city": "Rome"},
    {"weight": -3, "city": "Paris"},
    {"weight": 4, "city": "Oslo"},
]
TEXT = "text,label\nWhere is my new card now?,a\nHow do I top up my account?,b\n"
VARIANTS = {
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "decimal-commas.csv": CLEAN.replace(",", ";").replace(".", ","),
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "title.csv": "Weights by city\n\n" + CLEAN,
    "padded-title.csv": "Weights,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "comments.csv": "# made by a script, at night\n" + CLEAN,
    "hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty-rows.csv": CLEAN.replace("\nc", "\n\n,,\n  \nc") + "\n\n",
    "spaces.csv": CLEAN.replace(",", ", "),
    "trailing-separators.csv": CLEAN.replace("\n", ",\n"),
    "no-last-newline.csv": CLEAN.strip(),
    "upper.CSV": CLEAN,
    "excel-text.txt": CLEAN.replace(",", "\t"),
    "no-suffix": CLEAN,
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "packed.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(read, write, name):
    got = read(write(name, VARIANTS[name]))
    assert got["content"] == ROWS
    assert (got["id"], got["row"], got.reasons) == (["007", "b", "c", "d"], [0, 1, 2, 3], {})
    assert got["hash"] == read(write("clean.csv", CLEAN))["hash"]


def test_a_column_is_named_in_any_case(read, write):
    path = write("a.csv", CLEAN.replace("id,weight", "ID , WEIGHT"))
    got = read(path, id_column="id", columns=["Weight"])
    assert (got["id"][0], got["content"][0]) == ("007", {"WEIGHT": 1.5})


def test_the_quoting_suite_reads_as_its_expected_json(read):
    paths = sorted(needs.dataset("csv-spectrum/csvs").glob("*.csv"))
    assert len(paths) > 10
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        got = read(path, text_column=list(expected[0]))
        cells = [{k: row[f"input.{k}"] for k in expected[0]} for row in got.items.to_pylist()]
        assert cells == expected, path.name


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text("ab ,;\t|\"\n\r'é", max_size=12), min_size=1, max_size=60),
    separator=st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(read, write, small_tasks, texts, separator):
    stream = io.StringIO()
    rows = [(f"k{i}", "word", text) for i, text in enumerate(texts)]
    csv.writer(stream, delimiter=separator).writerows([("id", "text", "other"), *rows])
    got = read(write("a.csv", stream.getvalue()), id_column="id", text_column="text")
    assert (got["input.other"], got["row"]) == (texts, list(range(len(texts))))


def test_quotes_escaped_as_spark_does_are_read(read, write):
    got = read(write("a.csv", 'text,n\n"she said \\"hi\\", twice",1\n"a \\"b\\" c",2\n'))
    assert got["content"] == ['she said "hi", twice', 'a "b" c']


def test_a_stray_quote_spoils_only_its_own_line(read, write):
    got = read(write("a.csv", 'text,n\n"never closed,1\nplain,2\n"a, b",3\n"Hi" she said,4\n'))
    assert got["content"] == ["plain", "a, b", '"Hi" she said']
    assert got.reasons == {0: "a quote on this line is never closed"}


def test_tab_separated_text_may_start_with_a_quote(read, write):
    assert read(write("a.tsv", 'text\tn\n"so it goes\t1\nnext\t2\n'))["content"][0] == '"so it goes'


def test_one_column_keeps_its_unquoted_commas(read, write):
    lines = ["Hello, where is my card", "Well, it is lost, I think", "Thanks, that will do"]
    assert read(write("a.csv", "\n".join(["text", *lines])))["content"] == lines
    assert read(write("b.csv", "x\n1,5\n2,25\n"), features="none")["content"] == [[1.5], [2.25]]


def test_an_empty_cell_of_a_lone_column_is_a_row(read, write):
    got = read(write("a.csv", 'text\none\n""\n\ntwo\n'))
    assert (got["row"], got.reasons) == ([0, 2], {1: "the text is empty"})


def test_lines_that_are_no_rows_are_rejected_with_their_place(read, write):
    got = read(
        write("a.csv", CLEAN + "e,5\nf,6,Bern,more\n" + CLEAN[:15] + "g,7,Rome\nTotal,35,\n")
    )
    assert got["row"] == [0, 1, 2, 3, 7]
    assert got.reasons == {
        4: "the line has 2 cell(s), not 3",
        5: "the line has 4 cell(s), not 3",
        6: "the line repeats the header",
        8: "the line holds totals",
    }


@pytest.mark.parametrize("header", ["", "value\n"])
@pytest.mark.parametrize("values", [(1, 2, 9, 10), (1, 2, 3, 4), tuple(range(20))])
def test_a_lone_column_of_numbers_is_the_data(read, write, header, values):
    got = read(write("a.csv", header + "\n".join(map(str, values))), features="none")
    assert got["content"] == [[value] for value in values]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,iris\n", ["column1", "column2", "column3"], 2),
        ("1.5,,\n4.9,3.0,7\n2,1,8\n", ["column1", "column2", "column3"], 3),
        ("0,1,2,3\n.5,.1,.2,.3\n.6,.2,.3,.4\n", ["0", "1", "2", "3"], 2),
        ("land,2019,2020\nFR,5,6\nIT,7,8\n", ["land", "2019", "2020"], 2),
        (",x,y\n7,1.5,2\n3,2.5,4\n", ["x", "y"], 2),
        ("x,x\n1.5,2\n2.5,4\n", ["x", "x_2"], 2),
    ],
)
def test_a_header_is_told_from_data(read, write, text, names, rows):
    got = read(write("a.csv", text))
    assert (list(got.features), len(got.items)) == (names, rows)


def test_text_without_a_header_gets_a_question(read, write):
    path = write("a.csv", TEXT.partition("\n")[2])
    with pytest.raises(InputError, match="--no-header"):
        read(path)
    assert read(path, header=False)["content"][0] == "Where is my new card now?"


@pytest.mark.parametrize("top", ["Questions,\n", "# Source: x\n", "Exported,2024-01-01\n\n"])
def test_a_title_above_two_columns_of_text_is_passed_over(read, write, top):
    got = read(write("a.csv", top + TEXT))
    assert got["input.label"] == ["a", "b"]
    assert "title" in got.notes


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_must_be_named(read, write, encoding):
    text = CLEAN.replace("Rome", "Köln" if encoding != "utf-16-le" else "Koln")
    path = write("a.csv", text.encode(encoding))
    with pytest.raises(InputError, match=r"a\.csv .*--encoding"):
        read(path)
    assert read(path, encoding=encoding)["input.city"][1] in text.split(",")[-5]


@pytest.mark.parametrize("setting", [{"encoding": "klingon"}, {"separator": "::"}])
def test_an_impossible_setting_is_named(read, write, setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting))}"):
        read(write("a.csv", CLEAN), **setting)


@pytest.mark.parametrize("text", ["", "id,text\n", "\n\n"])
def test_a_file_without_rows_gets_a_message(read, write, text):
    with pytest.raises(InputError, match="no data rows"):
        read(write("a.csv", text))


def test_a_cut_off_compressed_file_fails(read, write):
    with pytest.raises(InputError, match=r"a\.csv\.gz cannot be read"):
        read(write("a.csv.gz", gzip.compress(CLEAN.encode())[:-12]))


def test_a_line_past_the_limit_is_refused(read, write, set_sizes):
    set_sizes(max_line_chars=100)
    with pytest.raises(InputError, match="more than 100 characters"):
        read(write("a.csv", "text\n" + "word " * 30))


def test_quotes_that_never_pair_up_are_refused_in_bounded_time(read, write, set_sizes):
    set_sizes(max_reread_lines=10_000)
    with pytest.raises(InputError, match="quotes do not pair up"):
        read(write("a.csv", TEXT + 'a","b\n' * 1000))


def test_a_lone_text_file_gives_an_item_for_each_line(read, write):
    got = read(write("a.txt", 'first, with a comma\n\n"second\nthird\n'))
    assert (got["content"], got["row"]) == (["first, with a comma", '"second', "third"], [0, 1, 2])


def test_numbers_saved_by_numpy_are_read(read, write):
    got = read(write("a.txt", "1.0e+00 2.5e+00\n3.0e+00 -4.0e+00\n"), features="none")
    assert got["content"] == [[1, 2.5], [3, -4]]


@pytest.mark.parametrize("header", ["text\n", ""])
def test_a_markdown_fence_and_what_follows_it_are_no_items(read, write, header):
    lines = ["Where is my new card now?", "How do I top up my account?"]
    path = write("a.csv", f"```csv\n{header}{lines[0]}\n{lines[1]}\n```\nAnything else?\n")
    got = read(path, header=bool(header))
    assert (got["content"], list(got.reasons)) == (lines, [2, 3])
