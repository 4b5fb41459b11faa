import csv
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from benchmarks.person import Person
from tests import needs
from tests.samples import blobs, by_id, write_vectors
from tests.stores import first_run
from unsupervised_flows.cli import cli

USUAL, RARE, COPIES = 900, 12, 150
HEAP = {"v0", *(f"v{number}" for number in range(USUAL + RARE, USUAL + RARE + COPIES))}


def copy_of(store, tmp_path):
    return shutil.copytree(store, tmp_path / "store", symlinks=True)


def made_up():
    """Three usual groups, a rare and remote one, and a heap of copies of v0."""
    points, truth = blobs(USUAL, dims=32)
    rare = points[:RARE] / 20 + 60
    vectors = np.vstack([points, rare, np.tile(points[0], (COPIES, 1))])
    return vectors, np.concatenate([truth, np.full(RARE, 3), np.zeros(COPIES, int)])


@pytest.fixture
def store(once, scheduler, tmp_path):
    """It has no neighbour graph."""

    def fill(folder):
        file = write_vectors(folder / "in.parquet", made_up()[0])
        job = {"clusters": 4, "neighbors": 0, "report": False, "scheduler": scheduler}
        uc.run(uc.Job(inputs=file, out=folder / "store", **job))

    return copy_of(once("picking", fill) / "store", tmp_path)


@pytest.fixture
def person():
    return Person({f"v{number}": "abcd"[group] for number, group in enumerate(made_up()[1])})


@pytest.fixture(params=["all items", "a projected sample"])
def pools(request, set_sizes):
    if request.param != "all items":
        set_sizes(pick_pool_rows=100, pick_pool_values=2000)


def pick(store, budget, **options):
    return uc.pick(store, budget, store.with_name("queue.csv"), overwrite=True, **options).ids


def queue_of(store):
    with store.with_name("queue.csv").open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def command(store, *words):
    words = ["label", "pick", store, "--to", store.with_name("queue.csv"), *words]
    return CliRunner().invoke(cli, list(map(str, words)))


def test_154_picks_on_banking77_predict_78_percent(banking, tmp_path):
    store = copy_of(banking, tmp_path)
    person = Person.of_column(store, needs.dataset("banking77/train.csv"), "category")
    ids = pick(store, 154)
    person.label(store, ids)
    assert len(set(ids)) == 154
    assert person.accuracy(store) >= 0.78


def test_100_picks_on_caltech50_predict_96_percent_and_a_second_round_finds_more_errors(
    caltech, tmp_path
):
    store = copy_of(caltech, tmp_path)
    person, ids = Person.of_folders(store), pick(store, 200)
    person.label(store, pick(store, 100))
    assert person.accuracy(store) >= 0.96

    predicted = by_id(uc.open(store), "predictions", "label")
    wrong = {id for id, label in predicted.items() if label != person.truth[id]}
    assert len(wrong & {*pick(store, 100)}) > len(wrong & {*ids[100:]})


@pytest.mark.usefixtures("pools")
def test_a_heap_of_copies_and_a_rare_group_are_picked_early_and_the_heap_once(store, person):
    ids = pick(store, 20)
    assert [row["id"] for row in queue_of(store)] == list(ids)
    assert HEAP & {*ids} == {"v0"}
    assert ids[0] == "v0"
    assert {person.truth[id] for id in ids[:10]} == set("abcd")


@pytest.mark.usefixtures("pools")
def test_a_later_round_goes_where_no_label_is_and_suggests_without_a_prediction_run(store, person):
    person.label(store, [id for id, label in person.truth.items() if label in "ab"][:200])
    assert {person.truth[id] for id in pick(store, 2)} == {"c", "d"}
    assert {row["suggestion"] for row in queue_of(store)} <= {"a", "b"}
    assert "predictions" not in uc.open(store).status()["tables"]


def test_a_large_budget_gives_all_but_the_labelled_the_audited_and_their_copies(store, person):
    labelled = {"v5", f"v{USUAL + RARE + 7}"}
    person.label(store, labelled)
    audited = pick(store, 10, audit=True)
    assert "suggestion" not in queue_of(store)[0]
    assert sorted(pick(store, 10**9)) == sorted(person.truth.keys() - {*labelled, *audited, *HEAP})


def test_an_audits_labels_change_no_pick(store, person):
    person.label(store, pick(store, 4))
    audited = pick(store, 50, audit=True)
    before = pick(store, 20)
    person.label(store, audited)
    assert pick(store, 20) == before


def test_labels_outside_train_cover_nothing_and_are_not_picked_again(store, person):
    uc.split(store, "50/25/25")
    splits = by_id(uc.open(store), "splits", "split")
    unused = {id for id, label in person.truth.items() if label == "b" and splits[id] != "train"}
    person.label(store, unused)
    ids = pick(store, 10**9)
    assert "b" in {person.truth[id] for id in ids[:3]}
    assert not unused & {*ids}


def test_workers_change_no_pick(store, person, scheduler, set_sizes):
    set_sizes(pick_pool_rows=300)
    person.label(store, ["v1", "v2", "v3"])
    assert pick(store, 30) == pick(store, 30, scheduler=scheduler)


def test_a_quantitys_next_round_goes_where_it_changes(run, tmp_path):
    places = np.linspace(-1, 1, 400)
    run(write_vectors(tmp_path / "in.parquet", np.c_[places, places]), duplicate_distance=0)
    store, place = tmp_path / "store", {f"v{number}": it for number, it in enumerate(places)}
    person = Person({id: f"{np.tanh(9 * it) + 5:.4f}" for id, it in place.items()})
    person.label(store, pick(store, 12))
    assert max(abs(place[id]) for id in pick(store, 2)) < 0.25
    assert all(4 < float(row["suggestion"]) < 6 for row in queue_of(store))


def test_the_command_says_what_is_left_and_what_comes_next(once, scheduler, tmp_path):
    store = copy_of(first_run(once, scheduler), tmp_path)
    person = Person({f"v{number}": "abc"[number % 3] for number in range(30)})
    person.label(store, [f"v{number}" for number in range(29)])
    said = command(store, "--budget", 5).stdout
    assert "Wrote 1 item to" in said
    assert "all that is left" in said
    assert f"unsupervised label import {store} {tmp_path / 'queue.csv'}" in said

    person.label(store, ["v29"])
    assert "Nothing is left" in command(store, "--budget", 5).stdout
    assert [row["id"] for row in queue_of(store)] == ["v29"]


@pytest.mark.parametrize(("budget", "cause"), [(0, "cannot be 0"), (501, "at most 500")])
def test_a_budget_out_of_range_is_refused(store, set_sizes, budget, cause):
    set_sizes(max_picks=500)
    with pytest.raises(uc.InputError, match=cause):
        pick(store, budget)
