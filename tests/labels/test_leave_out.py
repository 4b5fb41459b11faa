import pandas as pd
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import labelled
from tests.samples import Words
from unsupervised_flows.cli import cli


def test_a_marked_item_is_in_no_training_table_even_after_it_has_left_and_come_back(
    once, scheduler, run, tmp_path
):
    store = labelled.unlabelled(once, scheduler, tmp_path)
    labelled.give(store, {"t1": "a", "t2": "b", "t3": "a"})

    def exported(table, notes=None):
        say = (notes if notes is not None else []).append
        uc.open(store).export(table, tmp_path / "out.parquet", with_input=True, say=say)
        return pd.read_parquet(tmp_path / "out.parquet").set_index("id")

    printed = CliRunner().invoke(cli, ["leave-out", str(store), "t1", "t2", "t9"]).output
    assert "3 marked items" in printed
    with pytest.raises(uc.InputError, match='"nobody"'):
        uc.leave_out(store, ["t3", "nobody"])
    assert uc.leave_out(store, "t2", restore=True) == 2
    assert list(exported("labels", notes := []).index) == ["t2", "t3"]
    assert "Left out: 1 marked with `leave-out` or in the app." in notes

    rows = exported("items")
    assert list(rows.index[rows.left_out]) == ["t1", "t9"]
    for night in rows.drop(index="t1"), rows:
        night[["text"]].to_csv(tmp_path / "in.csv")
        run(tmp_path / "in.csv", features=Words(), id_column="id", text_column="text", clusters=3)
    assert list(exported("labels").index) == ["t2", "t3"]
    assert uc.leave_out(store, "t1", restore=True) == 1


def test_a_marked_item_is_not_picked(once, scheduler, tmp_path):
    store = labelled.unlabelled(once, scheduler, tmp_path)
    first = uc.pick(store, 5, tmp_path / "first.csv").ids
    uc.leave_out(store, first)
    second = uc.pick(store, 5, tmp_path / "second.csv").ids
    assert len(set(second) - set(first)) == 5
