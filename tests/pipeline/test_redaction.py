import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsupervised_core as uc
from unsupervised_core.errors import BadRunError, ModelError
from unsupervised_core.pipeline.redaction import redacted
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.sources.streams import cause_of

JOB = uc.Job(inputs="in.csv", out="store")
AROUND = st.text("\"' .:\n\\é\x1bab", max_size=12)


def told(error, job=JOB):
    from_a_worker = pickle.loads(pickle.dumps(error))
    found = redacted(from_a_worker, share_items=job.share_items)
    return "\n".join([str(found), *getattr(found, "__notes__", ())])


@given(AROUND, AROUND)
def test_no_cell_gets_out_of_its_quotation(before, after):
    cell, remedy = f"{before}ZEBRA{after}", """Mend the run's input, or pass --id-column ""."""
    for shown in (quoted(cell), f'"{cell}"', repr(cell)):
        message = told(BadRunError(f"The id {shown} is in a.csv twice. {remedy}"))
        assert "ZEBRA" not in message
        assert f"is in a.csv twice. {remedy}" in message


@given(AROUND, AROUND, st.sampled_from([str, cause_of]))
def test_a_librarys_words_are_withheld_from_our_own_message(before, after, spell):
    try:
        raise ValueError(f"{before}ZEBRA{after}")
    except ValueError as error:
        ours = ModelError(f"The encoder failed: {spell(error)}. Mend it.")
    assert "ZEBRA" not in told(ours)
    assert told(ours).startswith("The encoder failed")


def test_files_columns_counts_and_the_systems_own_words_stay():
    try:
        raise PermissionError(13, "Permission denied")
    except OSError as error:
        whole = f'b.csv has no column "text" in 1,200 rows: {cause_of(error)}. Check it.'
        assert told(uc.InputError(whole)) == whole
    try:
        raise FileNotFoundError("https://host/a.csv?sig=ZEBRA")
    except OSError:
        whole = "https://host/a.csv does not exist. Check the path."
        assert told(uc.InputError(whole)) == whole


def test_a_job_may_share_items_but_never_a_query_string():
    job = JOB.model_copy(update={"share_items": True})
    for kind in (BadRunError, KeyError):
        message = told(kind('"ZEBRA" from abfs://a@b/c?sig=OKAPI, GET /c?token=OKAPI'), job)
        assert "ZEBRA" in message
        assert "OKAPI" not in message


@pytest.mark.parametrize("key", ["inputs", "out", "scheduler", "features", "webhook"])
def test_no_setting_shows_a_query_string(key):
    for scheme in ("https", "s3", "abfs"):
        address = f"{scheme}://host/a.csv?sv=1&sig=OKAPI"
        assert "OKAPI" not in str(uc.Job(**{"inputs": "a", "out": "b", key: address}).recorded())
    with pytest.raises(uc.InputError) as caught:
        uc.Job(**{"inputs": "a", "out": "b", key: [[address]]})
    assert "OKAPI" not in str(caught.value)
    assert uc.Job(inputs="s3://b/d=0?/x=1", out="b").recorded()["inputs"] == ["s3://b/d=0?/x=1"]
