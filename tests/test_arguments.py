import inspect

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unsupervised_core as uc
from tests import queueing

WRONG = object()
X = np.random.default_rng(0).normal(size=(12, 3))


@pytest.fixture
def store(once, scheduler, tmp_path):
    return queueing.awkward_store(once, scheduler, tmp_path)


def refuses_each(function, **good):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            with pytest.raises(uc.InputError):
                function(**good | {name: WRONG})


def test_the_labelling_functions_refuse_a_wrong_type_for_any_argument(store, tmp_path):
    refuses_each(uc.pick, store=store, budget=2, to=tmp_path / "q.csv")
    refuses_each(uc.import_labels, store=store, file=tmp_path / "q.csv")
    refuses_each(uc.predict, store=store)
    refuses_each(uc.split, store=store)
    refuses_each(uc.Job.from_file)
    refuses_each(uc.run, job=uc.Job(inputs="in.csv", out=store))
    for wrong in ({"budget": "2"}, {"budget": 2.5}, {"classes": "cat"}, {"audit": "no"}):
        with pytest.raises(uc.InputError, match=f"`{next(iter(wrong))}` of pick"):
            uc.pick(**{"store": store, "budget": 2, "to": tmp_path / "q.csv"} | wrong)


def test_numpys_numbers_and_arrays_are_no_wrong_type(store, tmp_path):
    picked = uc.pick(
        store, np.int64(2), tmp_path / "q.csv", classes=np.array(["a"]), audit=np.True_
    )
    assert len(picked.ids) == 2
    assert uc.split(store, np.array([2, 1, 1])).ratios == (0.5, 0.25, 0.25)


@pytest.mark.parametrize("wrong", [WRONG, pd.DataFrame({"a": [1]}), pa.table({"a": [1]}), X, [[1]]])
def test_no_setting_of_a_job_takes_a_wrong_type(wrong):
    for key in uc.Job.model_fields.keys() - ({"inputs"} if hasattr(wrong, "shape") else set()):
        with pytest.raises(uc.InputError):
            uc.Job(**{"inputs": "in.csv", "out": "store", key: wrong})


def test_a_job_takes_neither_true_for_a_number_nor_unnamed_settings():
    with pytest.raises(uc.InputError, match="--clusters cannot be True"):
        uc.Job(inputs="in.csv", out="store", clusters=True)
    with pytest.raises(uc.InputError, match="inputs="):
        uc.Job("in.csv", "store")


@pytest.mark.parametrize(
    "name", [it for it in uc.__all__ if it[0].isupper() and hasattr(getattr(uc, it), "fit")]
)
def test_an_estimator_refuses_a_wrong_type_as_a_parameter_or_as_data(name):
    kind, y = getattr(uc, name), np.arange(12) % 2
    for key in kind().get_params():
        with pytest.raises(uc.InputError):
            kind(**{key: WRONG}).fit(X, y)
    for wrong in (WRONG, "rows.csv", [["a", "b"]], {"a": 1}):
        with pytest.raises(uc.InputError):
            kind().fit(wrong, y)
