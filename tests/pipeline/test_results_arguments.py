import numpy as np
import pytest

import unsupervised_core as uc
from tests import queueing
from tests.test_arguments import WRONG, refuses_each


def test_a_store_refuses_a_wrong_type_for_any_argument(once, scheduler, tmp_path):
    store = queueing.awkward_store(once, scheduler, tmp_path)
    refuses_each(uc.open, store=store)
    results = uc.open(store)
    refuses_each(results.table, name="items")
    refuses_each(results.dataset)
    refuses_each(results.history)
    refuses_each(results.search, id="7")
    refuses_each(results.assign, items=["a"])
    refuses_each(results.assign_to, to=tmp_path / "assigned.csv", input=tmp_path / "in.csv")
    refuses_each(results.embed, items=["a"])
    refuses_each(results.array)
    refuses_each(results.name, cluster=0, name="a")
    refuses_each(results.report)
    refuses_each(results.export, name="items", to=tmp_path / "items.csv")
    for query in ("text", "image", "id", "vector", "input"):
        with pytest.raises(uc.InputError):
            results.search(**{query: WRONG})


def test_a_cell_of_a_table_is_an_argument_and_a_vector_must_hold_numbers(run, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(20, 4)))
    results = run(tmp_path / "a.npy", clusters=2)
    id = results.table("items")["id"][0]
    assert results.search(id=id) == results.search(id=id.as_py())
    assert len(results.history(None)) == 1
    for wrong in ("abcd", {"a": 1}, [[1], [2, 3]]):
        with pytest.raises(uc.InputError, match="list of 4 finite numbers"):
            results.search(vector=wrong)


def test_a_column_that_a_table_lacks_is_named(once, scheduler, tmp_path):
    results = uc.open(queueing.awkward_store(once, scheduler, tmp_path))
    with pytest.raises(
        uc.InputError, match=r'items has no column "clustre"\. It has id, .*cluster'
    ):
        results.table("items", ["id", "clustre"])
