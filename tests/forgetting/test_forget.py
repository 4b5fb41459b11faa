"""`forget` leaves no trace of an item, and everything else as it was."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import unsupervised_core as uc
from tests.command import unsupervised
from tests.forgetting import story
from tests.forgetting.evidence import (
    check_run,
    check_runs,
    contents,
    holders,
    less,
    runs_of,
    secrets_of,
    standing,
    values,
)
from tests.forgetting.story import ID, LAST_NIGHT, OTHERS, WORDS
from tests.labelled import give
from tests.samples import Words, write_csv, write_pictures
from tests.store import specimen
from unsupervised_core.report.records import Page
from unsupervised_core.store.prune import prune


def test_no_file_holds_the_item_and_the_others_keep_everything(store, cache, tmp_path):
    secrets, before = [*WORDS, *secrets_of(store, ID)], standing(store)
    uc.open(store).name(1, f"Ask {ID}").report()
    assert holders([ID], cache)
    assert len(holders([ID], store)) > 30

    assert uc.forget(store, [ID]).ids == (ID,)

    assert holders(secrets, store, cache) == []
    assert standing(store) == less(before, ID)
    check_runs(store, tmp_path)
    linked = contents(store / "latest/features")
    assert len(linked) == len(uc.open(store).files_of("features"))


def test_later_nights_account_for_the_row_and_keep_nothing_of_it(store, night, tmp_path):
    uc.forget(store, ID)
    before = standing(store)
    last = uc.open(store).commit.run

    results = night({**LAST_NIGHT, ID: "Zebulon writes again", "new": "garden rose soil"})

    status = results.status()
    assert (status["rows_in"], status["rows_out"], status["items_removed"]) == (47, 46, 0)
    [reject] = results.table("rejects").to_pylist()
    assert (reject["id"], reject["reason"]) == (None, "the item was forgotten")
    assert not status["predictions"]["stale"]
    for table, column in [("labels", "label"), ("splits", "split"), ("items", "key")]:
        assert values(results, table, column).items() >= before[last, table, column].items()
    check_run(results, tmp_path)
    prune(results.files, keep=1)
    assert night({ID: story.FIRST}, append=True).status()["items"] == 46
    assert holders(WORDS, store) == []


def test_the_labelling_loop_goes_on(store, tmp_path):
    uc.forget(store, ID)

    queue = uc.pick(store, 5, tmp_path / "queue.csv").ids
    give(store, dict.fromkeys(queue, "topic 0") | {ID: story.LABEL})
    uc.predict(store)
    uc.split(store, reshuffle=True)

    assert values(uc.open(store), "labels", "label").keys() >= set(queue)
    assert holders(WORDS, store) == []
    check_run(uc.open(store), tmp_path)


def test_on_s3_too(bucket, night, tmp_path):
    night(LAST_NIGHT, out=bucket).report()

    uc.forget(bucket, ID)

    assert holders(WORDS, bucket, tmp_path / "cache") == []
    check_run(uc.open(bucket), tmp_path)
    assert night(LAST_NIGHT, out=bucket, report=False).status()["rows_rejected"] == 1


def test_files_without_the_item_are_not_rewritten(store):
    before, held = contents(store / "segments"), holders([ID, *secrets_of(store, ID)], store)
    segments = [it for it in before if it not in held and ("/content-" in it or "/vectors-" in it)]
    assert segments
    times = [Path(it).stat().st_mtime_ns for it in segments]

    uc.forget(store, ID)

    assert [Path(it).stat().st_mtime_ns for it in segments] == times


def test_an_item_is_erased_from_work_that_has_outlasted_its_runs(store, night, tmp_path):
    night(OTHERS, keep=1, report=False)
    assert uc.open(store).status()["labels_gone"] == 1

    uc.forget(store, ID)

    assert uc.open(store).status()["labels_gone"] == 0
    assert holders(WORDS, store) == []
    check_runs(store, tmp_path)


def test_a_copy_that_followed_the_links_loses_those_files_too(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    (copy / "latest/mine.txt").write_text("my own")

    uc.forget(copy, ID)

    assert holders(WORDS, copy) == []
    assert [it.read_text() for it in copy.glob("latest-of-*/mine.txt")] == ["my own"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([ID, "nobody"], 'no item "nobody"'),
        ([], "No id"),
        ([*LAST_NIGHT], "no item left"),
        (b"t1", "type bytes"),
    ],
)
def test_a_wrong_request_changes_nothing(store, ids, message):
    before = contents(store)
    with pytest.raises(uc.InputError, match=message):
        uc.forget(store, ids)
    assert contents(store) == before


def test_the_command_can_be_repeated(store, tmp_path):
    assert unsupervised("forget", store, ID, cwd=tmp_path).stdout == "Forgot 1 item.\n"
    before = contents(store)
    again = unsupervised("forget", store, ID, "--json", cwd=tmp_path)
    assert json.loads(again.stdout)["before"] == [ID]
    assert uc.forget(store, ID).describe() == "Forgotten before: 1 of the ids."
    assert contents(store) == before


def test_copies_stay_and_one_of_them_is_kept(night, tmp_path):
    copies = {
        "a": story.FIRST,
        "b": story.FIRST,
        "c": story.FIRST.upper(),
        "d": "rose",
        "e": "rose",
    }
    features = {"features": _Lower()}
    kept = values(night(OTHERS | copies, **features), "items", "keep")
    assert [it for it in copies if kept[it]] == ["a", "d"]

    erased = uc.forget(tmp_path / "store", ["a", "d"])

    assert erased.copies == ("b", "e")
    assert '"b", "e"' in erased.describe()
    check_runs(tmp_path / "store", tmp_path)
    for results in (uc.open(tmp_path / "store"), night(OTHERS | copies, **features)):
        kept = values(results, "items", "keep")
        assert {it: kept[it] for it in copies if it in kept} == {"b": True, "c": False, "e": True}


class _Lower(Words):
    def encode(self, batch):
        return super().encode([text.lower() for text in batch])


def test_equal_rows_go_together_where_ids_derive_from_content(run, tmp_path):
    """So many that they would fail a night if they counted as rejects."""
    file = write_csv(tmp_path / "in.csv", text=[*OTHERS.values(), *[story.FIRST] * 30])
    job = {"features": Words(), "text_column": "text"}
    second = next(it for it in values(run(file, **job), "items", "key") if it.endswith("-2"))

    erased = uc.forget(tmp_path / "store", second)

    assert len(erased.equal_rows) == 29
    status = run(file, **job).status()
    assert (status["items"], status["rows_rejected"]) == (45, 30)
    assert holders([second[:-2], "zebulon"], tmp_path / "store") == []


def test_a_file_is_erased_under_all_its_names_and_stays_out_under_a_new_one(run, tmp_path):
    folder, store = write_pictures(tmp_path / "pictures", 12), tmp_path / "store"
    job = {"features": "pixels", "report": True}
    (folder / "0.png").rename(folder / "zebulon.png")
    first = run(folder, **job)
    page = first.manifest.section(Page)
    hashes = {it["id"]: it["hash"] for it in first.files.read_table(page.items).to_pylist()}
    thumbnails = first.files.read_table(page.thumbnails).to_pylist()
    [thumbnail] = [it["thumbnail"] for it in thumbnails if it["hash"] == hashes["zebulon.png"]]
    secrets = [*WORDS, thumbnail, *secrets_of(store, "zebulon.png")]
    (folder / "zebulon.png").rename(folder / "quarkhaven.png")
    run(folder, **job)

    uc.forget(store, "quarkhaven.png")

    check_runs(store, tmp_path)
    (folder / "quarkhaven.png").rename(folder / "ottery.png")
    Image.new("RGB", (8, 8)).save(folder / "zebulon.png")
    assert run(folder, **job).status()["rows_rejected"] == 2
    assert holders(secrets, store) == []


def test_a_cluster_of_the_item_alone_goes_and_a_small_one_moves(run, tmp_path):
    sizes = [*np.linspace(1, 2, 30).round(3), 500.125, 1000.5, 1004.5]
    towns = [*["Bath", "York"] * 15, "Ottery", "Leeds", "Quarkhaven"]
    file = write_csv(tmp_path / "in.csv", id=[f"r{n}" for n in range(33)], size=sizes, town=towns)
    job = {"id_column": "id", "clusters": 4, "report": True}
    before = values(run(file, **job), "items", "cluster")
    assert before["r30"] != before["r31"] == before["r32"]
    secrets = [*WORDS, *secrets_of(tmp_path / "store", "r30") - {"r30"}]

    uc.forget(tmp_path / "store", ["r30", "r32"])

    results = uc.open(tmp_path / "store")
    centres = {it["cluster"]: it["center"] for it in results.table("clusters").to_pylist()}
    assert before["r30"] not in centres
    assert centres[before["r31"]] == {"size": pytest.approx(1000.5), "town": "Leeds"}
    check_run(results, tmp_path)
    after = run(file, **job)
    assert values(after, "items", "cluster") == values(results, "items", "cluster")
    assert after.status()["rows_embedded"] == 0
    assert holders(secrets, tmp_path / "store") == []


def test_lists_shrink_with_a_tiny_store_and_a_run_without_items_is_pruned(night, tmp_path):
    night({ID: story.FIRST}, clusters=1)
    night({ID: story.FIRST, "a": "card lost", "b": "garden rose"}, clusters=1)

    for id in (ID, "a"):
        uc.forget(tmp_path / "store", id)
        check_runs(tmp_path / "store", tmp_path)

    assert [it["pruned"] for it in uc.open(tmp_path / "store").history()] == [False, True]
    assert holders(WORDS, tmp_path / "store") == []


@pytest.mark.parametrize(
    ("name", "id"), [("texts", "000"), ("texts", "empty"), ("rows", "r1"), ("pictures", "0.png")]
)
def test_a_store_of_the_released_version(name, id, scheduler, tmp_path):
    with tarfile.open(specimen.RELEASED / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = tmp_path / "stores" / name
    secrets, before = secrets_of(store, id) - {id}, standing(store)

    uc.forget(store, id)

    assert standing(store) == less(before, id)
    check_runs(store, tmp_path)
    after = specimen.run(tmp_path, name, scheduler=scheduler, report=False)
    assert id not in values(after, "items", "key") | values(after, "rejects", "reason")
    assert holders(secrets, store) == []
    assert not any(id in values(uc.open(store, it), "rejects", "row") for it in runs_of(store))


def test_words_and_boilerplate_that_only_the_items_had_are_unlearned(night, tmp_path):
    pytest.importorskip("gensim")
    signature = "Kind regards from Zebulon Quarkhaven, of the old mill house by the Ottery river."
    notice = "This message is confidential and meant only for the person to whom it is addressed."
    letters = np.random.default_rng(0).choice(list("abcdefghijklm"), (45, 8, 7))
    own = [" ".join(map("".join, words)) for words in letters]
    rows = {f"t{n}": f"{own[n]}.\n\n{notice if n % 3 else signature}" for n in range(45)}
    rows["t0"] = f"Xanthippe {rows['t0']}"
    job = {"features": "word2vec", "report": False}
    before = night(rows, **job)
    assert "Zebulon" in str(before.table("boilerplate").to_pylist())
    assert "xanthippe" in before.table("words")["word"].to_pylist()
    found = [it for it in before.search(text=own[1], top=45).to_pylist() if int(it["id"][1:]) % 3]

    uc.forget(tmp_path / "store", list(rows)[::3])

    assert "confidential" in str(uc.open(tmp_path / "store").table("boilerplate").to_pylist())
    assert uc.open(tmp_path / "store").search(text=own[1], top=45).to_pylist() == found
    assert night(rows, **job).status()["rows_embedded"] == 0
    assert holders([*WORDS, "xanthippe"], tmp_path / "store") == []


def test_a_category_of_one_row_leaves_the_centre_of_a_large_cluster(run, tmp_path):
    towns = ["Aaronsby", *(f"Town {n}" for n in range(19))]
    file = write_csv(tmp_path / "in.csv", id=range(20), size=np.linspace(0, 1, 20), town=towns)
    results = run(file, id_column="id", columns=["size", "town"], clusters=1)
    assert results.table("clusters")["center"][0]["town"].as_py() == "Aaronsby"

    uc.forget(tmp_path / "store", "0")

    assert holders(["Aaronsby"], tmp_path / "store") == []


def test_a_job_that_names_each_file_is_recorded_without_the_items(run, tmp_path):
    folder = write_pictures(tmp_path / "pictures", 5)
    (folder / "0.png").rename(folder / "zebulon.png")
    job = {"inputs": sorted(folder.iterdir(), reverse=True), "features": "pixels", "report": True}
    run(**job)

    uc.forget(tmp_path / "store", "zebulon.png")

    assert run(**job).manifest.job["inputs"][0] == f"{folder}/(forgotten)"
    assert holders(WORDS, tmp_path / "store") == []
