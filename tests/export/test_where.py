import pandas as pd
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import labelled
from tests.labelled import GIVEN, give
from tests.samples import Words, by_id, texts
from tests.topics import COPIES, ROWS, topics
from unsupervised_flows.cli import cli


@pytest.fixture
def store(once, scheduler, tmp_path):
    return topics(once, scheduler, tmp_path)


def exported(store, table, **options):
    count = uc.open(store).export(table, path := store.parent / "out.parquet", **options)
    rows = pd.read_parquet(path)
    assert len(rows) == count
    return rows


@pytest.mark.parametrize("table", ["items", "features", "neighbors"])
@pytest.mark.parametrize("with_input", [False, True])
def test_a_condition_may_use_the_input_and_the_items_columns(store, table, with_input):
    clusters = by_id(uc.open(store), "items", "cluster")
    where = f"Channel = 'chat' and \"Star Rating\" >= 3 and cluster != {clusters['t0']}"
    rows = exported(store, table, where=where, with_input=with_input)

    wanted = ROWS[(ROWS["channel"] == "chat") & ROWS["Star Rating"].isin(["3", "10"])]["id"]
    wanted = [it for it in wanted if clusters[it] != clusters["t0"]]
    whole = exported(store, table, with_input=with_input)
    assert len(wanted) > 3
    assert rows.equals(whole[whole["id"].isin(wanted)].reset_index(drop=True))


@pytest.mark.parametrize(
    ("style", "decimal"),
    [("%d.%m.%Y %H:%M", ","), ("%m/%d/%Y %H:%M", "."), ("%Y-%m-%dT%H:%M:%SZ", ".")],
)
def test_dates_and_numbers_compare_by_value_however_they_are_written(run, tmp_path, style, decimal):
    opened = pd.date_range("2024-01-01 10:30", periods=40, freq="9D")
    amounts = [it * 0.375 for it in range(40)]  # 1,125 is no thousand
    rows = pd.DataFrame({"opened": opened, "amount": amounts, "text": texts(range(40))})
    rows.to_csv(
        file := tmp_path / "in.csv", sep=";", decimal=decimal, date_format=style, index=False
    )
    run(file, features=Words(), text_column="text", neighbors=0)
    for where, wanted in {
        "opened >= '2024-06-20'": rows["opened"] >= "2024-06-20",
        "month(opened) = 3 or amount < 2.5": (opened.month == 3) | (rows["amount"] < 2.5),
        "opened like '%10:30%' and amount > 9": rows["amount"] > 9,
    }.items():
        found = exported(tmp_path / "store", "items", where=where)
        assert sorted(found["row"]) == list(rows.index[wanted]), where


def test_a_name_means_what_it_does_in_the_file(store):
    web = set(ROWS["id"][ROWS["source"] == "web"])
    assert set(exported(store, "features", where="source = 'web'")["id"]) == web
    assert set(exported(store, "items", where="input_source = 'web'")["id"]) == web
    assert exported(store, "items", where="source = 'web'").empty
    assert list(exported(store, "clusters", where="size > 100")["size"] > 100) == [True]


def test_a_condition_reaches_no_file_and_a_wrong_one_is_explained(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (other := tmp_path / "other.csv").write_text("id\nt1\n")
    for where, message in {
        "exists (from read_text('.tmp/other.csv'))": "no file",
        f"id in (select id from read_csv('{other}'))": "no file",
        f"id in (select id from '{other.name}')": "no file",
        f"exists (from glob('{tmp_path}/*'))": "no file",
        f"true; copy (select 1) to '{tmp_path}/made.csv'": "more than one statement",
        "distance > avg(distance)": "aggregates",
        "row_number() over () < 5": "window functions",
        "id in (select id from items)": "does not exist",
        "chanel = 'chat'": '"chanel" not found.*The columns are "id".*"channel"',
        "channel = 3": "Could not convert.*try_cast",
        "cluster =": "syntax error",
        "": "--where cannot be evaluated",
    }.items():
        for table, with_input in ("items", False), ("neighbors", True):
            with pytest.raises(uc.InputError, match=message):
                exported(store, table, where=where, with_input=with_input)
    assert {it.name for it in tmp_path.iterdir()} == {"store", "other.csv"}


def test_a_table_to_train_from_has_one_of_each_group_and_loses_no_given_label(store):
    (first, original), (second, other) = list(COPIES.items())[:2]
    give(store, {first: "a", second: "b", other: "b", "t5": "c"})
    uc.predict(store)
    rows = exported(store, "predictions", with_input=True, say=(notes := []).append)

    assert set(rows["id"]) == set(ROWS["id"]) - set(COPIES) - {original} | {first}
    assert notes[0].startswith(f"Left out: {len(COPIES)} that are copies of others.")
    assert set(exported(store, "labels", with_input=True)["id"]) == {first, other, "t5"}
    for table, options in ("predictions", {"keep_duplicates": True}), ("items", {}):
        assert len(exported(store, table, with_input=True, **options)) == len(ROWS)
    chat = exported(store, "predictions", with_input=True, where="channel = 'chat' and label > ''")
    assert chat.equals(rows[rows["channel"] == "chat"].reset_index(drop=True))


def test_a_confidence_cut_keeps_the_given_labels(once, scheduler, tmp_path):
    store = labelled.labelled(once, scheduler, tmp_path)
    whole = exported(store, "splits", with_input=True)
    cut = round(whole["confidence"][whole["label_source"] == "predicted"].median(), 3)
    options = ["--with-input", "--min-confidence", str(cut), "--where", "id != 't0' -- not this"]
    to = tmp_path / "cut.csv"
    done = CliRunner().invoke(cli, ["export", str(store), "splits", "--to", str(to), *options])

    ids = set(pd.read_csv(to)["id"])
    assert ids == set(whole["id"][whole["confidence"] >= cut]) - {"t0"}
    assert set(GIVEN) - {"t0"} < ids < set(whole["id"]) - {"t0"}
    assert f"Wrote {len(ids)} rows" in done.output
    assert exported(store, "predictions", min_confidence=cut)["confidence"].min() >= cut
    for table, value in ("splits", 0.5), ("predictions", 80), ("predictions", float("nan")):
        with pytest.raises(uc.InputError, match="--min-confidence"):
            exported(store, table, min_confidence=value)
