import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn import neighbors
from sklearn.datasets import make_moons
from sklearn.metrics import roc_auc_score

import unsupervised_core as uc
from tests.samples import by_id, write_csv, write_vectors
from tests.teaching import CLASSES, ISLAND, ITEMS, X, field, give, predicted, work_of
from unsupervised_core.labels.current import CurrentLabels
from unsupervised_core.sizes import SIZES
from unsupervised_flows.commands.label import predict

FEW = np.arange(0, 2900, 97)  # 30 rows, from every segment
MANY = np.flatnonzero(np.arange(ITEMS) % 4)


@pytest.fixture
def store(once, scheduler, tmp_path):
    return field(once, scheduler, tmp_path)


def command(store, *flags):
    return CliRunner().invoke(predict, [str(store), *flags], catch_exceptions=False).stdout


def test_spreading_across_shards_agrees_with_one_dense_matrix(store):
    rows = np.arange(0, 2900, 41)  # too many for self-training
    give(store, rows, CLASSES[rows])
    uc.predict(store, "spread")
    results = uc.open(store)
    assert len(results.files_of("neighbors")) > 2
    lists = results.table("neighbors").to_pydict()
    owners = np.repeat([int(id[1:]) for id in lists["id"]], 10)
    columns = [int(id[1:]) for ids in lists["neighbor_ids"] for id in ids]
    distances = np.array(lists["distances"])
    weights = np.exp(-4 * (distances / distances[:, -1:]) ** 2).ravel()
    links = sparse.csr_array((weights, (owners, columns)), (ITEMS, ITEMS))
    links = links + links.T
    given = CLASSES[rows, None] == list("abcdef")
    scores = np.zeros((ITEMS, 6))
    for _ in range(32):
        scores[rows] = given
        scores = links @ scores / links.sum(axis=1)[:, None]
    scores *= np.sqrt((given.sum(axis=0) + 10) / scores.sum(axis=0))
    expected = np.array(list("abcdef"))[scores.argmax(axis=1)]
    assert (predicted(store) == expected).mean() > 0.97
    assert results.table("predictions")["id"] == results.table("items")["id"]


def test_with_few_labels_self_training_comes_near_the_best_possible_classifier(store):
    rows = np.concatenate([np.flatnonzero(it == CLASSES)[:3] for it in "abcdef"])
    give(store, rows, CLASSES[rows])
    assert uc.predict(store).model == "spread"
    best = np.array(list("abcdef"))[X[:, :6].argmax(axis=1)]  # by how the rows were drawn
    assert (predicted(store) == CLASSES).mean() > (best == CLASSES).mean() - 0.02


def test_self_training_does_not_straighten_a_curved_border(run, tmp_path):
    vectors, classes = make_moons(600, noise=0.06, random_state=0)
    run(write_vectors(tmp_path / "in.parquet", vectors.astype(np.float32)))
    picked = uc.pick(store := tmp_path / "store", 6, tmp_path / "queue.csv").ids
    rows, labels = [int(id[1:]) for id in picked], np.array(["upper", "lower"])[classes]
    give(store, rows, labels[rows])
    uc.predict(store)
    assert (predicted(store) == labels).mean() > 0.98  # A straight line gets 0.88.


@pytest.mark.parametrize("model", ["spread", "knn", "softmax"])
def test_every_item_gets_a_class_and_a_confidence_that_ranks_the_errors(store, model):
    give(store, FEW, CLASSES[FEW])
    uc.predict(store, model)
    labels, confidence = predicted(store), predicted(store, "confidence")
    right = labels == CLASSES
    assert right.mean() > 0.7
    assert right[-ISLAND:].all()
    assert right[FEW].all()
    assert (confidence[FEW] == 1).all()
    assert 0 <= confidence.min() <= confidence.max() <= 1
    assert roc_auc_score(right, confidence) > 0.72
    assert len(uc.open(store).table("labels")) == len(FEW)


@pytest.mark.parametrize(
    ("shard_bytes", "weights"), [(1, "distance"), (SIZES.shard_bytes, "uniform")]
)
def test_the_vote_and_the_mean_equal_scikit_learns(store, set_sizes, shard_bytes, weights):
    set_sizes(shard_bytes=shard_bytes, min_shard_rows=300)
    rows = np.arange(0, ITEMS, 5)
    rest, settings = np.delete(np.arange(ITEMS), rows), {"neighbors": 12, "weights": weights}
    give(store, rows, CLASSES[rows])
    uc.predict(store, "knn", **settings)
    theirs = neighbors.KNeighborsClassifier(12, weights=weights).fit(X[rows], CLASSES[rows])
    assert predicted(store)[rest].tolist() == theirs.predict(X[rest]).tolist()

    values = np.sin(X[:, 1].astype(float))
    give(store, rows, values[rows])
    assert uc.predict(store, "knn", **settings).task == "quantities"
    theirs = neighbors.KNeighborsRegressor(12, weights=weights).fit(X[rows], values[rows])
    np.testing.assert_allclose(predicted(store)[rest], theirs.predict(X[rest]), atol=1e-6)
    assert predicted(store)[rows].tolist() == values[rows].tolist()
    assert set(predicted(store, "confidence")) == {None}


@pytest.mark.parametrize("rows", [FEW, MANY[::8]], ids=["few", "many"])
def test_workers_predict_what_threads_do(store, once, scheduler, tmp_path, rows):
    twin = field(once, scheduler, tmp_path / "twin")
    for place, workers in (store, {}), (twin, {"scheduler": scheduler}):
        give(place, rows, CLASSES[rows])
        uc.predict(place, "spread", **workers)
    for table in ("predictions", "second_look"):
        assert uc.open(store).table(table) == uc.open(twin).table(table)


def test_labels_outside_train_are_not_learned_after_a_split_or_a_reshuffle(store):
    rows = MANY[::8]
    give(store, rows, [f"own {row}" for row in rows])
    uc.predict(store, "knn")
    for ratios in ("50/25/25", "20/40/40"):
        uc.split(store, ratios, reshuffle=True)
        splits, labels = by_id(uc.open(store), "splits", "split"), predicted(store)
        learned = {f"own {row}" for row in rows if splits[f"v{row}"] == "train"}
        assert set(np.delete(labels, rows)) <= learned
        assert labels[rows].tolist() == [f"own {row}" for row in rows]


def test_asking_twice_makes_no_second_commit(store):
    give(store, FEW, CLASSES[FEW])
    first, commit = uc.predict(store, "knn"), uc.open(store).commit
    assert (uc.predict(store, "knn"), uc.open(store).commit) == (first, commit)


@pytest.mark.parametrize("model", ["auto", "knn", "softmax", "linear"])
def test_one_label_is_predicted_everywhere(store, model):
    label = 2.5 if model == "linear" else "cat"
    give(store, [7], [label])
    uc.predict(store, model)
    assert predicted(store).tolist() == [label] * ITEMS


def test_a_spread_quantity_follows_its_neighbourhood(store):
    values = 1e6 + 10.0 * np.searchsorted(list("abcdef"), CLASSES)
    give(store, MANY[::8], values[MANY[::8]])
    uc.predict(store, "spread", task="quantities")
    assert np.corrcoef(predicted(store), values)[0, 1] > 0.85
    assert np.median(np.abs(predicted(store) - values)) < 4


def test_auto_takes_a_regression_only_where_it_fits(store):
    rows, slopes = MANY[::4], np.linspace(-1, 1, 10)
    for labels, model in [
        (np.where(X @ slopes > 0, "over", "under"), "softmax"),
        (np.where(X[:, 6] * X[:, 7] > 0, "same", "opposite"), "spread"),
        (X @ slopes, "linear"),
        (np.linalg.norm(X[:, 1:6], axis=1), "knn"),
    ]:
        give(store, rows, labels[rows])
        assert uc.predict(store).model == model


def test_linear_regression_recovers_a_target_far_from_the_origin(run, tmp_path):
    vectors = (X[:200] * np.logspace(-1, 3, 10) + 1e5).astype(np.float32)
    target = (vectors.astype(float) - 1e5) @ np.logspace(1, -3, 10) - 40
    run(write_vectors(tmp_path / "in.parquet", vectors), neighbors=0)
    give(store := tmp_path / "store", range(15), target[:15])
    assert "Model: linear" in command(store)
    np.testing.assert_allclose(predicted(store), target, atol=1e-5)

    give(store, range(15), CLASSES[:15])
    assert "Model: knn with 1 neighbour (the store has no neighbour graph" in command(store)
    with pytest.raises(uc.InputError, match="needs the neighbour graph"):
        uc.predict(store, "spread")


def test_linear_regression_recovers_a_tables_target_from_decimal_commas(run, tmp_path):
    area, rooms = np.round(900 + 300 * X[:200, 6].astype(float), 1), np.round(X[:200, 7], 2)
    price = 2.5 * area - 40 * rooms + 100 * np.searchsorted(list("abcdef"), CLASSES[:200]) ** 2
    columns = {"area": area, "rooms": rooms, "town": CLASSES[:200]}
    file = write_csv(tmp_path / "in.csv", id=[f"v{n}" for n in range(200)], **columns)
    run(file, id_column="id", neighbors=0)
    give(
        store := tmp_path / "store", range(40), [f"{it:.4f}".replace(".", ",") for it in price[:40]]
    )
    command(store, "--model", "linear")
    np.testing.assert_allclose(predicted(store), price, atol=0.01)


def test_planted_wrong_labels_lead_the_second_look(store):
    labels = CLASSES.copy()
    planted = MANY[(X[MANY, :6].max(axis=1) > 3.5) & (MANY < ITEMS - ISLAND)][::30]
    labels[planted] = ["\x1b[31mz" if it == "a" else "a" for it in labels[planted]]
    give(store, MANY, np.where(labels == "b", "\x1b[31mz", labels)[MANY])
    printed = command(store, "--model", "knn")
    listed = uc.open(store).table("second_look")["id"].to_pylist()
    assert len({f"v{row}" for row in planted} & set(listed)) > 0.9 * len(planted)
    assert len(listed) < 0.06 * len(MANY)
    assert f"  {listed[0]}: " in printed
    assert "\x1b" not in printed


def test_no_label_gets_a_second_look_while_the_classes_are_too_small_to_judge_by(store):
    def listed(rows, labels):
        give(store, rows, labels)
        return uc.predict(store, "knn").second_look.to_pylist()

    a, b = (MANY[(CLASSES[MANY] == it) & (X[MANY, :6].max(axis=1) > 3)] for it in "ab")
    assert listed([*a[:5], b[0]], [*"aaaa", "b", "b"]) == []
    [doubt] = listed([*a[5:12], *b[1:9]], [*"a" * 7, *"b" * 8])
    assert (doubt["id"], doubt["suggestion"], doubt["votes"]) == (f"v{a[4]}", "a", 10)
    keys = by_id(uc.open(store), "items", "key")
    assert len({keys[f"v{row}"] for row in a[:12]} & set(doubt["neighbor_keys"])) == 3


def test_a_slipped_decimal_point_is_listed_and_a_gap_is_predicted(store):
    values = list(np.round(50 + X[:, 0].astype(float), 3)[MANY])
    values[5], values[9] = values[5] * 10, "n/a"
    give(store, MANY, values)
    made = uc.predict(store)
    assert (made.second_look["id"].to_pylist(), made.gaps) == ([f"v{MANY[5]}"], 1)
    assert predicted(store)[MANY[9]] == pytest.approx(50 + X[MANY[9], 0], abs=2)


def test_whole_numbers_are_told_apart_by_their_neighbours_or_asked_about(store):
    rows = MANY[::8]
    codes = np.array([40, 7, 1200, 3, 19, 8])[np.searchsorted(list("abcdef"), CLASSES)]
    give(store, rows, codes[rows])
    assert uc.predict(store, "knn").task == "classes"
    give(store, rows, np.round(100 * X[rows, 1]).astype(int))
    assert uc.predict(store).task == "quantities"
    give(store, rows, np.random.default_rng(0).integers(1, 6, len(rows)))
    with pytest.raises(uc.InputError, match=r"from 1 to 5.*--task classes or --task quantities"):
        uc.predict(store)
    assert uc.predict(store, "knn", task="classes").classes == 5
    assert json.loads(command(store, "--model", "knn", "--json"))["task"] == "classes"


def test_section_numbers_are_not_merged_and_names_keep_their_letters(store, tmp_path):
    give(store, range(3), ["1.1", "1.10", "1.2"])
    with pytest.raises(uc.InputError, match="--task classes or --task quantities"):
        uc.predict(store)
    give(store, range(3), ["3G", "4G", "5G"])
    assert CurrentLabels.of(uc.open(store).files, work_of(store)).label_type == "string"


def test_softmax_does_not_take_quantities_for_classes(store):
    give(store, FEW, X[FEW, 0])
    with pytest.raises(uc.InputError, match="look like quantities"):
        uc.predict(store, "softmax")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "No item has a label"),
        ({"model": "tree"}, "--model cannot be 'tree'"),
        ({"neighbors": 3}, "Add --model knn"),
        ({"model": "knn", "neighbors": 0}, "--neighbors cannot be 0"),
        ({"model": "linear", "task": "classes"}, "cannot predict classes"),
    ],
)
def test_what_cannot_be_done_is_named(store, settings, message):
    with pytest.raises(uc.InputError, match=message):
        uc.predict(store, **settings)


def test_nights_predict_new_items_keep_old_files_and_outlast_bad_labels(run, tmp_path):
    def night(rows):
        return run(write_vectors(tmp_path / "in.parquet", X[:rows]))

    night(300)
    give(store := tmp_path / "store", range(40), X[:40, 3] * 2.0)
    uc.predict(store)
    before = work_of(store).predictions.files
    assert night(330).files_of("predictions")[:1] == before
    np.testing.assert_allclose(predicted(store), X[:330, 3] * 2, atol=1e-4)

    give(store, [50], ["plenty"])
    assert "predictions" not in night(330).commit.tables
    assert '"plenty" is not a number' in work_of(store).predictions.problem
    give(store, [50], [None])
    assert len(by_id(night(330), "predictions", "label")) == 330
    give(store, range(40), [None] * 40)
    night(330)
    assert "No item has a label" in work_of(store).predictions.problem


def twins(run, tmp_path, copies):
    """A store with several near twins of each of 100 items, and which item each row is."""
    of = np.repeat(np.arange(100), copies)
    vectors = X[of, 6:9] + np.random.default_rng(1).normal(0, 0.01, (len(of), 3))
    run(write_vectors(tmp_path / "in.parquet", vectors.astype(np.float32)), neighbors=0)
    return tmp_path / "store", of


@pytest.mark.parametrize(
    ("copies", "prices"),
    [
        (2, 9000 + 1000 * X[:, 6]),
        (2, 9000 + 1000 * X[:, 9]),
        (6, 9000 + 1000 * X[:, 6]),
        (2, 50 + 15 * X[:, 6]),
    ],
    ids=["ordered", "unrelated", "many twins", "small"],
)
def test_prices_that_near_twins_share_are_asked_about(run, tmp_path, copies, prices):
    store, of = twins(run, tmp_path, copies)
    give(store, range(len(of)), prices[of].astype(int))
    with pytest.raises(uc.InputError, match="--task classes or --task quantities"):
        uc.predict(store)


@pytest.mark.parametrize(("copies", "step"), [(2, 1), (6, 1), (6, 130)])
def test_many_codes_that_neighbours_share_are_classes(run, tmp_path, copies, step):
    store, of = twins(run, tmp_path, copies)
    give(store, range(77 * copies), step * of[: 77 * copies])
    assert uc.predict(store, "knn").classes == 77


@pytest.fixture
def nights(run, tmp_path, set_sizes):
    """Runs on the first rows of X, in three segments or more, which update the graph."""
    set_sizes(segment_rows=1000, exact_search_rows=100)
    return lambda rows, **job: run(
        write_vectors(tmp_path / "in.parquet", X[:rows]), **{"recall": 0.8} | job
    )


@pytest.mark.parametrize("task", ["classes", "quantities"])
def test_a_small_night_spreads_labels_to_its_new_items_alone(nights, tmp_path, task):
    labels = CLASSES if task == "classes" else X[:, 0].astype(float)
    nights(2880)
    give(store := tmp_path / "store", MANY[:2000:8], labels[MANY[:2000:8]])
    uc.predict(store, "spread", task=task)
    before = work_of(store).predictions.files
    for rows in (2920, 2960):
        assert nights(rows).files_of("predictions")[:3] == before
    nightly, confidence = predicted(store)[2880:], predicted(store, "confidence")[2880:]

    uc.predict(store, "spread")
    assert not set(work_of(store).predictions.files) & set(before)
    if task == "classes":
        assert (nightly == predicted(store)[2880:]).mean() > 0.9
        assert 0 < confidence.min() <= confidence.max() <= 1
        assert np.corrcoef(confidence, predicted(store, "confidence")[2880:2960])[0, 1] > 0.7
    else:
        assert np.corrcoef(nightly, predicted(store)[2880:])[0, 1] > 0.95


def test_a_new_graph_or_a_new_label_renews_every_prediction(nights, tmp_path):
    def assert_fresh(results):
        assert not set(results.files_of("predictions")) & set(before)
        uc.predict(store, "spread")
        assert uc.open(store).commit == results.commit

    nights(2600)
    give(store := tmp_path / "store", FEW[:20], CLASSES[FEW[:20]])
    uc.predict(store, "spread")
    before = work_of(store).predictions.files
    assert_fresh(nights(2800))
    before = work_of(store).predictions.files
    give(store, [1], CLASSES[[1]])
    assert_fresh(nights(2810))


def test_a_label_outside_train_does_not_spread_to_a_nights_new_items(nights, tmp_path):
    nights(2900)
    uc.split(store := tmp_path / "store", "1/0/1")
    splits = by_id(uc.open(store), "splits", "split")
    train, test = ([n for n in range(2900) if splits[f"v{n}"] == it] for it in ("train", "test"))
    give(store, train[::10], CLASSES[train[::10]])
    give(store, test, ["a"] * len(test))
    uc.predict(store, "spread")
    before = work_of(store).predictions.files
    assert nights(2960).files_of("predictions")[:3] == before
    assert (predicted(store)[2900:] == CLASSES[2900:2960]).mean() > 0.8
