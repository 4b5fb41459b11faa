import pytest

from tests import needs
from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.modalities.items import ItemSample

SENTENCES = [f"this is question number {i} about my card" for i in range(12)]


@pytest.fixture
def table(write):
    def save(name="a.csv", /, **columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        return write(name, "".join(",".join(map(str, row)) + "\n" for row in rows))

    return save


def test_banking77_is_its_text_and_never_its_category(read):
    got = read(needs.dataset("banking77/train.csv"))
    assert (got.layout.kind, got.features) == ("text", {"text": "text"})
    assert (len(got.items), len(got.rejects), len(set(got["input.category"]))) == (10_003, 0, 77)


def test_the_raw_penguins_need_no_options(read):
    got = read(needs.dataset("penguins/penguins_raw.csv"))
    assert (got.layout.kind, got.layout.ids, len(got.items)) == ("table", "content", 344)
    assert got.features["Body Mass (g)"] == "number"
    assert (got.features["Date Egg"], got.features["Sex"]) == ("date", "category")
    for name in ("Sample Number", "Individual ID", "Region", "Stage"):
        assert name not in got.features
        assert name in got.notes
    assert sum(row["Body Mass (g)"] is None for row in got["content"]) == 2


def test_columns_that_tell_nothing_are_left_out_and_named(read, table):
    path = table(
        n=range(1, 13),
        email=[f"p{i}@example.org" for i in range(12)],
        order_no=range(5000, 5120, 10),
        site=["north"] * 12,
        blank=[""] * 12,
        x=[1.5, 2, 7] * 4,
        zip=["01234", "99999"] * 6,
        shop_id=[7, 9] * 6,
    )
    got = read(path)
    assert got.features == {"x": "number", "zip": "category", "shop_id": "category"}
    for note in ('(row numbers): "n"', '(constant): "site"', '(empty): "blank"', '"email"'):
        assert note in got.notes
    assert list(read(path, columns=["n", "x"]).features) == ["n", "x"]
    assert list(read(path, exclude=["ZIP", "shop_id"]).features) == ["x"]


def test_a_column_that_is_constant_only_at_first_is_kept(read, table, set_sizes):
    set_sizes(batch_rows=10)
    set_sizes(column_sample_bytes=50)
    got = read(table(kind=["a"] * 50 + ["b"] * 50, x=[1.5, 2.5] * 50))
    assert got["content"][-1] == {"kind": "b", "x": 2.5}


def test_a_constant_counts_among_numbers_that_are_compared_by_angle(read, table):
    path = table(x=[1, 5], y=[2, 2])
    assert read(path, features="none")["content"] == [[1], [5]]
    assert read(path, features="none", metric="cosine")["content"] == [[1, 2], [5, 2]]


def test_json_objects_in_cells_are_no_vectors(read, table):
    path = table(meta=['"{""k"": 1}"', '"{""k"": 2}"'], x=[1.5, 2])
    assert read(path).features == {"x": "number"}


def test_rows_that_are_all_equal_are_still_items(read, table):
    assert read(table(x=[5] * 3, y=[7] * 3), features="none")["content"] == [[5, 7]] * 3


def test_numbers_as_given_leave_the_words_out(read, table):
    got = read(table(x=[1.5, 2, ""], name=["a", "b", "c"], y=[3, 4, 5]), features="none")
    assert (got["content"], got.reasons) == (
        [[1.5, 3], [2, 4]],
        {2: '"x" holds NaN, null or no number'},
    )
    assert '(not numbers): "name"' in got.notes


def test_ids_stay_as_written(read, table):
    ids = ["007", "7", "1e5", "100000", "NA", "9007199254740993", "9007199254740992", ""]
    got = read(table(id=ids, text=SENTENCES[:8]))
    assert (got["id"], got.reasons) == (ids[:-1], {7: "the id is empty"})


@pytest.mark.parametrize(("name", "start"), [("id", 0), ("row", 1)])
def test_a_row_counter_is_an_id_only_if_named(read, table, name, start):
    path = table(**{name: range(start, start + 12)}, text=SENTENCES)
    assert read(path)["id"] == [None] * 12
    got = read(path, id_column=name)
    assert (got["id"][0], got.layout.ids_count_rows) == (str(start), True)


@pytest.mark.parametrize("name", ["id", "TicketId"])
def test_a_key_from_one_is_the_id_unless_each_file_starts_again(read, table, name):
    path = table("in/a.csv", **{name: range(1, 13)}, text=SENTENCES)
    assert read(path)["id"] == [str(n) for n in range(1, 13)]
    assert read(path, id_column="").layout.ids == "content"
    table("in/b.csv", **{name: range(1, 13)}, text=SENTENCES[::-1])
    assert read(path.parent).layout.ids == "content"


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("ticket_id", range(500, 512), True),
        ("UUID", "abcdefghijkl", True),
        ("id", "abcdefghijka", True),
        ("id", "aaabbbcccddd", False),
        ("user_id", "abcdefghijka", False),
        ("paid", "abcdefghijkl", False),
    ],
)
def test_an_id_is_found_only_when_it_is_clear(read, table, name, values, is_id):
    layout = read(table(**{name: values, "text": SENTENCES})).layout
    assert layout.id_column == (name if is_id else None)


def test_two_text_columns_get_a_question_and_may_be_joined(read, table):
    path = table(subject=[f"card problem {i}" for i in range(12)], body=SENTENCES)
    with pytest.raises(InputError, match='two text columns, "subject" and "body"'):
        read(path)
    joined = read(path, text_column=["subject", "body"])
    assert joined["content"][0] == "card problem 0\n" + SENTENCES[0]


@pytest.mark.parametrize(
    "columns",
    [
        {"text": ["hi", "help"], "category": ["a", "b"]},
        {"title": ["Alien", "Up", "Heat"], "genre": ["horror", "family", "crime"]},
        {"product": [f"red shoe {i}" for i in range(12)], "group": ["a", "b"] * 6},
        {"word": ["apple", "pear", "plum"]},
        {"review": SENTENCES[:2] * 6, "stars": [1, 5] * 6, "price": [2.5, 3] * 6},
        {"ask": [f"我的卡还没有到请帮我查一下{i}" for i in range(12)], "stars": [1, 5] * 6},
    ],
)
def test_the_one_text_column_makes_a_text_job(read, table, columns):
    assert read(table(**columns)).features == {next(iter(columns)): "text"}


def test_names_beside_measurements_do_not_make_a_text_job(read, table):
    names = [f"Mr John Paul Smith{i}" for i in range(12)]
    assert read(table(name=names, age=[30, 41] * 6)).features == {"age": "number"}


def test_a_table_of_ids_alone_has_nothing_to_cluster(read, table):
    with pytest.raises(InputError, match="nothing to cluster"):
        read(table(id=range(12), token=[f"x{i}f" for i in range(12)]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text_column": "txt"}, 'no column "txt", which --text-column names. Did you mean "text"'),
        ({"exclude": "colour"}, 'Its columns are "text" and "x"'),
        ({"features": "none", "text_column": "text"}, "different kinds"),
        ({"features": "none", "columns": ["text"]}, "not numbers"),
        ({"features": "dinov2"}, "--image-column"),
        ({"vector_column": "x"}, "no lists of numbers"),
        ({"columns": ["text", "x"]}, "Name it alone"),
    ],
)
def test_options_that_do_not_fit_the_data_get_a_message(read, table, settings, message):
    with pytest.raises(InputError, match=message):
        read(table(text=SENTENCES, x=[1, 5] * 6), **settings)


def test_later_runs_keep_the_first_choices(read, table):
    first = read(table(id=list("abc"), x=[1, 5, 2], site=["n"] * 3)).layout
    grown = table(site=list("nnsss"), X=[1, 5, 2, 8, 9.5], id=list("abcde"), text=SENTENCES[:5])
    later = read(grown, previous=first)
    assert later.layout == first
    assert later["content"][-1] == {"x": 9.5}
    assert read(grown, previous=first, columns=["x"]).layout == first
    changed = read(grown, previous=first, text_column="text").layout
    assert (changed.kind, changed.id_column) == ("text", "id")


def test_a_column_that_has_gone_fails_the_run(read, table):
    first = read(table(x=[1, 5], y=[2, 7])).layout
    with pytest.raises(InputError, match='no column "y", which the store'):
        read(table(x=[1, 5]), previous=first)


def test_files_with_reordered_or_extra_columns_lose_no_row(read, table, tmp_path):
    table("in/1.csv", x=[1.5, 2], y=[10, 20])
    table("in/2.csv", Y=[30, 40], extra=[7, 8], x=[3, 4])
    got = read(tmp_path / "in", features="none")
    assert got["content"] == [[1.5, 10], [2, 20], [3, 30], [4, 40]]
    assert (got["input.y"], got["input.extra"]) == (
        ["10", "20", "30", "40"],
        [None, None, "7", "8"],
    )
    assert '(not in every file): "extra"' in got.notes


def test_a_sample_comes_from_all_over_the_input(job_for, table, tmp_path):
    for part in range(3):
        table(f"in/{part}.csv", text=[f"file {part} has this row {i}" for i in range(100)])
    job = job_for(tmp_path / "in")
    dataset = sources.open_inputs(job)
    texts = list(ItemSample(dataset, sources.detect(dataset, job, None), job, rows=6))
    assert texts == [f"file {part} has this row {i}" for part in range(3) for i in (0, 99)]
