import json
from collections import Counter

from click.testing import CliRunner

import unsupervised_core as uc
from tests import labelled
from tests.labelled import GIVEN, give
from tests.samples import by_id
from unsupervised_flows.cli import cli


def status(store, *options):
    return CliRunner().invoke(cli, ["status", str(store), *options], catch_exceptions=False).stdout


def test_a_store_without_labels_only_hints_at_them(once, scheduler, tmp_path):
    store = labelled.unlabelled(once, scheduler, tmp_path)
    lines = [it for it in status(store).splitlines() if "label" in it.replace(str(store), "")]
    assert lines == [
        f"Start labelling:  unsupervised label pick {store} --budget 100 --to queue.xlsx"
    ]
    found = json.loads(status(store, "--json"))
    assert [found[it] for it in ("labels", "labels_gone", "predictions", "splits")] == [
        0,
        0,
        None,
        None,
    ]


def test_it_counts_labels_and_splits_and_tells_stale_predictions(once, scheduler, tmp_path):
    store = labelled.labelled(once, scheduler, tmp_path)
    splits = by_id(uc.open(store), "splits", "split")
    sizes, found = Counter(splits.values()), json.loads(status(store, "--json"))
    assert found["labels"] == 60
    assert {name: found["splits"][name] for name in sizes} == sizes
    assert found["predictions"]["learned"] == sum(splits[id] == "train" for id in GIVEN)
    assert not found["predictions"]["stale"]
    assert f"{sizes['train']} train, {sizes['validation']} validation" in status(store)

    give(store, {"t2": "garden"})
    assert json.loads(status(store, "--json"))["predictions"]["stale"]
    assert "61 given" in status(store)
    assert "stale, until" in status(store)
