"""Predictions from the names of the classes, alone and with labels."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import needs
from tests.labelled import give
from tests.samples import by_id, write_csv
from unsupervised_core.errors import InputError
from unsupervised_core.sizes import SIZES
from unsupervised_flows.commands.label import predict

NAMES = ["card_lost", "garden", "WireTransfer"]
ITEMS = 600
_random = np.random.default_rng(0)
KINDS = np.arange(ITEMS + 9) % 4  # The fourth kind has no name, and lies between two that have.
CENTRES = np.array([[4, 0, 0, 0], [0, 4, 0, 0], [0, 0, 4, 0], [2, 2, 0, 4]])
X = np.hstack([CENTRES[KINDS], np.zeros((len(KINDS), 12))]) + _random.normal(size=(len(KINDS), 16))
TRUTH = np.array([*NAMES, "other"])[KINDS]
NAME_VECTORS = 2 * np.eye(3, 16) + 3 * np.eye(3, 16, 8)  # They point only roughly at their classes.
NEAREST = np.array(NAMES)[(X @ NAME_VECTORS.T).argmax(axis=1)]


class Planted:
    """An item's text gives its row of X."""

    raw_text = True

    def encode(self, batch):
        names = dict(zip(["card lost", "garden", "Wire Transfer"], NAME_VECTORS, strict=True))
        rows = (X[int(it[5:])] if it.startswith("item ") else names.get(it) for it in batch)
        return [np.ones(16) if row is None else row for row in rows]


def night(folder, scheduler, items=ITEMS, **settings):
    rows = {"id": [f"t{n}" for n in range(items)], "text": [f"item {n}" for n in range(items)]}
    job = {"features": Planted(), "clusters": 4, "id_column": "id", "text_column": "text"}
    job |= {
        "out": folder / "store",
        "report": False,
        "scheduler": scheduler,
        "recall": 0.8,
    } | settings
    with SIZES.override(segment_rows=200, shard_bytes=1, exact_search_rows=100):
        return uc.run(uc.Job(inputs=write_csv(folder / "in.csv", **rows), **job))


@pytest.fixture
def store(once, scheduler, tmp_path):
    def fill(folder):
        night(folder, scheduler)
        uc.predict(folder / "store", classes=NAMES, encoder=Planted())

    return shutil.copytree(once("named", fill) / "store", tmp_path / "store", symlinks=True)


def predicted(store, column="label"):
    found = by_id(uc.open(store), "predictions", column)
    return np.array([found[f"t{n}"] for n in range(len(found))])


def accuracy(store, kinds):
    found = predicted(store)
    return (found == TRUTH[: len(found)])[np.isin(KINDS[: len(found)], kinds)].mean()


def test_names_alone_predict_and_the_graph_improves_on_the_nearest_name(store):
    assert accuracy(store, [0, 1, 2]) > (NEAREST == TRUTH)[KINDS < 3].mean() + 0.05 > 0.85
    uc.predict(store, "softmax")
    assert (predicted(store) == NEAREST[:ITEMS])[KINDS[:ITEMS] < 3].mean() > 0.97


def test_predictions_from_names_are_nobodys_labels(store, tmp_path):
    uc.split(store, ratios="60/20/20")
    results = uc.open(store)
    assert (results.status()["labels"], "labels" in results.commit.tables) == (0, False)
    results.export("splits", tmp_path / "train.parquet", with_input=True)
    table = pd.read_parquet(tmp_path / "train.parquet")
    assert (set(table["split"]), set(table["label_source"])) == ({"train"}, {"predicted"})
    results.export("predictions", tmp_path / "predictions.csv", with_input=True)
    assert uc.import_labels(store, tmp_path / "predictions.csv").labels == 0
    assert "from 3 class names" in results.report(tmp_path / "page.html").read_text("utf-8")


def test_picks_go_where_the_names_are_in_doubt_and_labels_add_a_class(store, tmp_path):
    ids = uc.pick(store, 12, tmp_path / "queue.csv").ids
    rows = [int(id[1:]) for id in ids]
    assert (KINDS[rows] == 3).mean() >= 0.5  # which is a quarter of the items
    with (tmp_path / "queue.csv").open(encoding="utf-8-sig") as file:
        assert {row["suggestion"] for row in csv.DictReader(file)} <= set(NAMES)
    give(store, dict(zip(ids, TRUTH[rows], strict=True)))
    done = uc.predict(store)  # The store has the names, and their vectors.
    assert (done.named, done.learned, done.classes) == (3, 12, 4)
    assert min(accuracy(store, [kind]) for kind in range(4)) > 0.8


def test_labels_overrule_misleading_names(store):
    swapped = {"garden": "card_lost", "card_lost": "garden"}
    give(store, {f"t{n}": swapped[TRUTH[n]] for n in range(40) if TRUTH[n] in swapped})
    uc.predict(store)
    assert accuracy(store, [0, 1]) < 0.1
    assert accuracy(store, [2]) > 0.9  # It has no label, and its name still holds.
    assert (uc.predict(store, classes=[]).named, set(predicted(store))) == (0, set(swapped))


def test_an_audit_measures_the_names_without_teaching_them(store, tmp_path):
    before = predicted(store) == TRUTH[:ITEMS]
    rows = [int(id[1:]) for id in uc.pick(store, 80, tmp_path / "audit.csv", audit=True).ids]
    give(store, {f"t{n}": TRUTH[n] for n in rows})
    done = uc.predict(store)
    assert (done.learned, done.untaught, done.accuracy.right) == (0, 1, before[rows].sum())


def test_later_nights_keep_predicting_with_or_without_a_graph(store, scheduler):
    before = predicted(store)
    night(store.parent, scheduler, ITEMS + 9)
    after, is_named = predicted(store), KINDS[ITEMS:] < 3
    assert (after[:ITEMS] == before).all()
    assert (after == TRUTH)[ITEMS:][is_named].all()
    uc.forget(store, ["t0"])
    results = night(store.parent, scheduler, ITEMS + 9, neighbors=0)
    assert results.status()["predictions"]["model"] == "softmax"
    found = by_id(results, "predictions", "label")
    assert np.mean([found[f"t{n}"] == NEAREST[n] for n in range(1, ITEMS)]) > 0.99


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["a", " a"]}, "two names"),
        ({"classes": ["a", "b\udcff"]}, "not text"),
        ({"classes": "ab"}, "a list"),
        ({"classes": ["a", "b"]}, "pass that object"),
        ({"classes": list(map(str, range(1001))), "encoder": Planted()}, "up to 1,000"),
        ({"classes": []}, "No item has a label"),
        ({"model": "knn"}, "--class ''"),
    ],
)
def test_what_cannot_work_is_refused(store, settings, cause):
    with pytest.raises(InputError, match=cause):
        uc.predict(store, **settings)


def test_the_command_labels_banking77_from_its_intents_names(banking, tmp_path):
    store = shutil.copytree(banking, tmp_path / "store", symlinks=True)
    truth = pd.read_csv(needs.dataset("banking77/train.csv"))["category"]
    flags = [str(store), "--class", *truth.unique()[1:], "--json", "--class", truth[0]]
    facts = json.loads(CliRunner().invoke(predict, flags, catch_exceptions=False).stdout)
    assert (facts["named"], facts["labelled"], facts["model"]) == (77, 0, "spread")
    results = uc.open(store)
    labels = results.table("predictions")["label"].to_numpy()
    assert (labels == truth[results.table("items")["row"].to_numpy()]).mean() > 0.6
