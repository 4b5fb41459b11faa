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
    refuses_each(results.name, cluster=0, name="a")
    refuses_each(results.report)
    refuses_each(results.export, name="items", to=tmp_path / "items.csv")
    for query in ("text", "image", "id", "vector", "input"):
        with pytest.raises(uc.InputError):
            results.search(**{query: WRONG})
