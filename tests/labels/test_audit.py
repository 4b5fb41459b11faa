import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest, chisquare

import unsupervised_core as uc
from tests.samples import write_vectors
from tests.teaching import CLASSES, ITEMS, X, field, give, predicted
from unsupervised_core.labels.audit import (
    Population,
    accuracy_interval,
    draw_audit,
    median_interval,
)
from unsupervised_core.labels.predict.stage import provisional_predictions
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.transaction import transact
from unsupervised_flows.commands.label import predict

FEW = np.arange(20)


@pytest.fixture
def store(once, scheduler, tmp_path):
    give(store := field(once, scheduler, tmp_path), FEW, CLASSES[FEW])
    return store


def draw(store, budget):
    drawn = transact(store, lambda context, work: draw_audit(context, work, budget))
    return np.array([int(id[1:]) for id in drawn["id"].to_pylist()])


def truth(store):
    labels = predicted(store)
    return (labels == CLASSES[: len(labels)]).mean()


def test_a_draw_is_even_fresh_and_leaves_labelled_items_out(store):
    first, second = draw(store, 900), draw(store, 900)
    assert len(set(first) - set(FEW)) == 900
    for part in (first, first[:200]):
        assert chisquare(np.bincount(part // 300)).pvalue > 0.001
    assert len(set(first) & set(second)) == pytest.approx(900 * 900 / ITEMS, abs=45)
    assert len(draw(store, 5000)) == ITEMS - len(FEW)


def test_the_command_offers_an_audit_and_then_states_its_interval(store):
    def printed():
        return (
            CliRunner().invoke(predict, [str(store), "--model=knn"], catch_exceptions=False).stdout
        )

    assert re.search(r"(?s)No accuracy is stated.*label pick \S+ --audit", printed())
    rows = draw(store, 200)
    assert "no item of the audit has a label yet" in printed()
    give(store, rows, CLASSES[rows])
    assert "Accuracy over all items" in printed()
    found = uc.predict(store).accuracy
    assert found.low < truth(store) < found.high < found.low + 0.16


def test_nothing_learns_from_the_audit_until_it_is_replaced_or_given_up(store):
    uc.predict(store, "knn")
    before, rows = predicted(store), draw(store, 300)
    give(store, rows, ["z"] * len(rows))
    made = uc.predict(store, "knn")
    assert (made.learned, made.untaught, made.accuracy.right) == (len(FEW), 1, 0)
    assert "z" not in made.second_look["label"].to_pylist()
    assert np.delete(predicted(store), rows).tolist() == np.delete(before, rows).tolist()
    assert set(predicted(store)[rows]) == {"z"}

    made = uc.predict(store, "knn", learn_audit=True)
    assert (made.learned, made.accuracy) == (320, None)

    def count_z(context, work):
        tables = [
            context.workspace.files.read_table(it) for it in provisional_predictions(context, work)
        ]
        return work, sum(it["label"].to_pylist().count("z") for it in tables)

    assert transact(store, count_z) == len(rows)
    draw(store, 10)
    assert uc.predict(store, "knn").learned == 320


def test_skipping_the_hard_items_widens_the_interval_and_stopping_early_does_not(store):
    uc.predict(store, "knn")
    right, rows = predicted(store) == CLASSES, draw(store, 800)
    easy = rows[:400][right[rows[:400]]]
    give(store, easy, CLASSES[easy])
    found = uc.predict(store, "knn").accuracy
    assert found.right == found.audited == len(easy)
    assert 390 < found.audited + found.skipped <= 400
    assert found.low < truth(store) < found.high


def test_an_audit_alone_is_learned_from_and_measures_nothing(store):
    give(store, FEW, [None] * len(FEW))
    give(store, rows := draw(store, 50), CLASSES[rows])
    made = uc.predict(store, "knn")
    assert (made.learned, made.accuracy) == (50, None)


def test_a_quantitys_audit_bounds_the_median_error(store):
    values = np.linalg.norm(X[:, :6].astype(float), axis=1)
    give(store, FEW, values[FEW])
    give(store, rows := draw(store, 200), values[rows])
    found = uc.predict(store, "knn").error
    errors = np.delete(np.abs(predicted(store) - values), [*FEW, *rows])
    assert found.low < np.median(errors) < found.high < 2 * found.low


def test_items_that_came_later_widen_the_interval_and_then_end_it(run, tmp_path):
    def night(rows):
        return (
            run(write_vectors(tmp_path / "in.parquet", X[:rows])).commit.section(Work).predictions
        )

    night(400)
    give(store := tmp_path / "store", FEW, CLASSES[FEW])
    give(store, rows := draw(store, 380), CLASSES[rows])
    found = uc.predict(store, "knn").accuracy
    assert (found.low, found.high) == (1, 1)
    found = night(500).accuracy
    assert (found.audited, found.unseen, found.low, found.high) == (380, 100, 0.8, 1)
    assert "200 unlabelled items have come since" in night(600).unmeasured


def test_among_very_many_items_the_interval_is_clopper_and_pearsons():
    whole = Population(10**7, labelled=200, labelled_later=0, unseen=0)
    expected = binomtest(150, 200).proportion_ci(0.99)
    assert accuracy_interval(150, 50, 0, whole, 0.99) == pytest.approx((0.75, *expected), abs=1e-4)


@pytest.mark.parametrize("twist", ["none", "skips errors", "errors labelled", "bad new items"])
@pytest.mark.parametrize("rate", [0.5, 0.97])
def test_the_interval_covers_the_truth_as_often_as_it_says(twist, rate):
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        right = random.random(1000) < rate
        drawn, rest = right[:80], right[80:]
        skipped = (~drawn).sum() // 2 * (twist == "skips errors")
        later = (~rest).sum() * (twist == "errors labelled")
        unseen = 200 * (twist == "bad new items")
        sample = drawn.sum(), (~drawn).sum() - skipped, skipped
        whole = Population(1100 + unseen, 180 - skipped + later, later, unseen)
        estimate, low, high = accuracy_interval(*sample, whole, 0.9)
        assert 0 <= low <= estimate <= high <= 1
        covered.append(low <= (whole.labelled + rest.sum()) / whole.items <= high)
    assert np.mean(covered) >= 0.88


def test_the_medians_interval_is_the_sign_tests():
    # Tables give the 6th and the 15th of 20 values for 95%.
    assert median_interval(np.arange(1.0, 21), 0, 0.95) == (10.5, 6, 15)
    assert median_interval(np.arange(1.0, 19), 2, 0.95) == (9.5, 4, 15)
    assert median_interval(np.arange(1.0, 6), 0, 0.95) is None
