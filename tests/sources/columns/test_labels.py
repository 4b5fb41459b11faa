import pyarrow as pa
import pytest

import unsupervised_core as uc
from tests.samples import write_csv
from unsupervised_core import sources
from unsupervised_core.sources.columns.labels import of_cells

NUMBERS = {"x": [n * 7 % 11 + 0.5 for n in range(30)], "y": [n * 5 % 13 + 0.5 for n in range(30)]}
PARTLY, WHOLLY = ["a", "b", ""] * 10, ["a", "b"] * 15


def layout_of(tmp_path, more, previous=None, **job):
    job = uc.Job(inputs=write_csv(tmp_path / "in.csv", **NUMBERS, **more), out="-", **job)
    return sources.detect(sources.open_inputs(job), job, previous)


def features(layout):
    return [column.name for column in layout.columns]


@pytest.mark.parametrize(
    ("name", "cells"), [("label", PARTLY), ("Gold_Label", WHOLLY), ("class", PARTLY)]
)
def test_a_column_that_looks_like_labels_is_no_feature_unless_it_is_named(tmp_path, name, cells):
    layout = layout_of(tmp_path, {name: cells})
    assert features(layout) == ["x", "y"]
    assert any(name in note and "--label-column" in note for note in layout.notes)
    assert features(layout_of(tmp_path, {name: cells}, columns=["x", name])) == ["x", name]


def test_a_filled_column_named_class_is_a_feature(tmp_path):
    assert features(layout_of(tmp_path, {"class": WHOLLY})) == ["x", "y", "class"]


def test_later_runs_remember_the_label_column_even_while_it_is_absent(tmp_path):
    first = layout_of(tmp_path, {"Kind": PARTLY}, label_column="kind")
    assert (features(first), first.label_column) == (["x", "y"], "Kind")
    assert layout_of(tmp_path, {}, first).label_column == "Kind"
    forgotten = layout_of(tmp_path, {"Kind": PARTLY}, first, label_column="")
    assert (features(forgotten), forgotten.label_column) == (["x", "y"], None)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"label_column": "knid"}, 'which --label-column names. Did you mean "kind"'),
        ({"label_column": "kind", "columns": "x,kind"}, "--columns cannot name it"),
        ({"label_column": "kind", "append": True}, "without --append"),
    ],
)
def test_a_label_column_that_cannot_be_used_is_explained(tmp_path, job, message):
    previous = layout_of(tmp_path, {"kind": PARTLY})
    with pytest.raises(uc.InputError, match=message):
        layout_of(tmp_path, {"kind": PARTLY}, previous, **job)


def test_gaps_as_tools_write_them_are_no_labels():
    texts = pa.array([" cat ", " ", None, "NA", "\\N", "None", "007"])
    assert of_cells(texts).to_pylist() == ["cat", None, None, None, None, "None", "007"]
    assert of_cells(pa.array([1.0, float("nan"), 2.5])).to_pylist() == ["1", None, "2.5"]
    assert of_cells(pa.array(["1.0", "2.5", "07.0"])).to_pylist() == ["1", "2.5", "07.0"]
