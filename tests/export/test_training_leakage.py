import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import unsupervised_core as uc
from tests.queueing import give
from tests.samples import write_csv

ROWS = 120
RANDOM = np.random.default_rng(0)
IDS = [f"r{n}" for n in range(ROWS)]
CODES = RANDOM.integers(4, size=ROWS)
NAMES = np.array(["billing", "fraud", "top up", "other"])
TEAMS = NAMES[CODES].tolist()
FEATURES = {
    "size": (10 * CODES + RANDOM.normal(size=ROWS)).round(2),  # tells the teams apart, honestly
    "tier": [f"tier {it}" for it in CODES],  # and so does this
    "member": RANDOM.integers(2, size=ROWS),
    "rare": (np.arange(ROWS) == 77).astype(int),
}
OTHERS = {
    "desk": [it.upper() if n % 3 else it for n, it in enumerate(TEAMS)],
    "desk_no": 700 + CODES,
    "checked": [it if n % 4 == 0 else "" for n, it in enumerate(TEAMS)],
    "guess": np.where(RANDOM.random(ROWS) < 0.5, TEAMS, RANDOM.choice(NAMES, ROWS)),
    "cost": [f"{it:.2f}".replace(".", ",") for it in RANDOM.uniform(1, 900, ROWS)],
    "flag": (np.arange(ROWS) % 30 == 0).astype(int),
}


@pytest.fixture
def store(once, scheduler, tmp_path):
    def fill(folder):
        file = write_csv(folder / "in.csv", id=IDS, **FEATURES, **OTHERS)
        job = {"id_column": "id", "columns": list(FEATURES), "clusters": 2, "report": False}
        uc.run(uc.Job(inputs=file, out=folder / "store", scheduler=scheduler, **job))

    return shutil.copytree(once("answers", fill) / "store", tmp_path / "store", symlinks=True)


def left_out(store, notes=None, table="labels"):
    say = (notes if notes is not None else []).append
    uc.open(store).export(table, file := store.parent / "out.parquet", with_input=True, say=say)
    return {*FEATURES, *OTHERS} - set(pq.read_schema(file).names)


def first(count, labels):
    return dict(zip(IDS[:count], labels, strict=False))


def test_the_imported_column_its_copies_and_its_codes_are_left_out(store):
    source = write_csv(store.parent / "source.csv", id=IDS, desk=OTHERS["desk"])
    uc.import_labels(store, source, label_column="desk", merge_spellings=True)
    assert left_out(store, notes := []) == {"desk", "desk_no", "checked"}
    assert '"desk", "desk_no" and "checked"' in notes[0]
    assert left_out(store, notes := [], "items") == set()
    assert '"desk"' in notes[0]


@pytest.mark.parametrize("count", [3, 20, ROWS])
def test_another_file_with_some_of_the_same_answers_is_enough(store, count):
    give(store, first(count, TEAMS))
    assert "desk" in left_out(store)
    assert not left_out(store) & {*FEATURES, "cost", "flag"}


def test_later_labels_and_corrections_do_not_hide_the_source(store):
    give(store, first(30, TEAMS))
    give(store, dict(list(first(ROWS, OTHERS["guess"]).items())[15:]), "corrections.csv")
    assert {"desk", "guess"} <= left_out(store)


@pytest.mark.parametrize("column", ["cost", "flag"])
def test_quantities_and_rare_classes_are_found_and_chance_is_not(store, column):
    give(store, first(ROWS, [str(it).replace(",", ".") for it in OTHERS[column]]))
    assert left_out(store) == {column}


def test_one_correction_that_happens_to_equal_a_cell_removes_nothing(store):
    give(store, first(ROWS, OTHERS["flag"]))
    give(store, {IDS[FEATURES["member"][1:].argmax() + 1]: 1}, "one.csv")
    assert left_out(store) == {"flag"}


def test_a_feature_that_is_the_answer_is_left_out_with_a_remedy(store):
    give(store, first(ROWS, FEATURES["member"]))
    assert left_out(store, notes := []) == {"member"}
    assert "--label-column" in notes[1]


def test_a_feature_that_equals_a_few_labels_by_chance_stays(store):
    give(store, first(4, FEATURES["member"]))
    assert "member" not in left_out(store)


def test_a_feature_that_agrees_with_most_labels_stays(store):
    flipped = np.arange(ROWS) % 15 == 0
    give(store, first(ROWS, FEATURES["member"] ^ flipped))
    assert left_out(store) == set()
