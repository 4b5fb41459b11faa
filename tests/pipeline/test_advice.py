import re

import pandas as pd
import pytest

import unsupervised_core as uc
from tests import needs
from tests.samples import texts
from unsupervised_core.encoders.choice import PUBLISHED
from unsupervised_core.pipeline import advice
from unsupervised_core.pipeline.plan import describe, make_plan

pytestmark = pytest.mark.slow


@pytest.fixture
def advice_for(tmp_path, monkeypatch):
    needs.model(PUBLISHED["minilm"])
    measure = advice._seconds_per_text
    monkeypatch.setattr(advice, "_seconds_per_text", lambda *given: 0.06 * (measure(*given) > 0))

    def advice_for(inputs, **job):
        lines = describe(make_plan(uc.Job(inputs=inputs, out=tmp_path / "store", **job)))
        return " ".join(line for line in lines if "would save" in line)

    return advice_for


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
def test_a_long_text_job_is_told_what_distilling_saves(form, advice_for, tmp_path, set_sizes):
    set_sizes(distillation_rows=(1000, 1000))
    inputs = pd.DataFrame({"text": texts(range(10_000))})
    if form != "frame":
        getattr(inputs, f"to_{form}")(inputs := tmp_path / f"in.{form}", index=False)
    numbers = "10,000 texts takes about 10 minutes .* --features distilled would save about 9 min"
    assert re.search(numbers, advice_for(inputs))


def test_other_jobs_get_no_advice(advice_for, set_sizes):
    rows = pd.DataFrame({"text": texts(range(3000))})
    assert not advice_for(rows)  # The teacher would embed all of them.
    set_sizes(distillation_rows=(1000, 1000))
    assert f"distilled:{PUBLISHED['minilm']} " in advice_for(rows, features=PUBLISHED["minilm"])
    assert not advice_for(rows[:1500])
    assert not advice_for(rows, features="distilled")
