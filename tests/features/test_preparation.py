import tarfile
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import unsupervised_core as uc
from tests import needs
from tests.mails import BLURB, NOTICE, SUBJECTS, messages
from tests.samples import Words, by_id, write_csv
from tests.store.specimen import RELEASED
from unsupervised_core.encoders.choice import MULTILINGUAL, PUBLISHED
from unsupervised_core.pipeline.plan import make_plan
from unsupervised_core.pipeline.unchanged import is_unchanged

OWN = messages(90)
FRAMES = [f"{{}}\n\n{NOTICE}", f'<div style="margin:0"><p>{{}}</p><i>{BLURB}</i></div>']
MAILS = [FRAMES[at % 2].format(text) for at, text in enumerate(OWN)]
GERMAN = "Diese Nachricht ist vertraulich und nur für den genannten Empfänger bestimmt, danke."


@pytest.fixture
def night(run, tmp_path):
    def night(texts, **job):
        file = write_csv(
            tmp_path / "mails.csv", id=[f"m{it}" for it in range(len(texts))], text=texts
        )
        return run(file, **{"clusters": 3, "id_column": "id", "text_column": "text"} | job)

    return night


def in_order(results, table, column):
    found = by_id(results, table, column)
    return [found[f"m{it}"] for it in range(len(found))]


def passages(results):
    return set(results.table("boilerplate")["passage"].to_pylist())


@pytest.mark.parametrize("features", ["minilm", "word2vec"])
def test_mails_cluster_by_subject_and_are_named_by_it(features, night):
    if features == "minilm":
        needs.model(PUBLISHED["minilm"])
    results = night(MAILS, features=features)

    assert adjusted_rand_score(in_order(results, "items", "cluster"), np.arange(90) % 3) == 1
    terms = " ".join(sum(results.table("clusters")["terms"].to_pylist(), []))  # noqa: RUF017
    assert set(terms.split()) <= {word for words in SUBJECTS for word in words}
    assert passages(results) == {NOTICE[:-1], BLURB[:-1]}
    assert results.manifest.counts.remarks == {
        "texts embedded without their markup": 45,
        "texts embedded without their boilerplate": 90,
    }
    stored = results.files.read_table(results.manifest.segments[0].content)
    assert stored["content"].to_pylist() == MAILS
    [hit] = results.search(text=FRAMES[1].format(OWN[0]), top=1).to_pylist()
    assert (hit["id"], hit["distance"]) == ("m0", pytest.approx(0, abs=1e-5))
    if features == "word2vec":
        assert "bakery" not in results.table("words")["word"].to_pylist()


def test_the_list_lasts_until_a_refit_which_embeds_only_what_it_changes(night):
    first = night(MAILS[::2], features=Words())
    texts = [*MAILS[::2], *MAILS[1::2], f"Late again. {NOTICE}"]
    second = night(texts, features=Words())
    assert passages(second) == passages(first) == {NOTICE[:-1]}
    read = [*OWN[::2], *(f"{it} {BLURB}" for it in OWN[1::2]), "Late again."]
    np.testing.assert_array_equal(in_order(second, "features", "vector"), Words().encode(read))

    third = night(texts, features=Words(), refit=True)
    read = [*OWN[::2], *OWN[1::2], "Late again."]
    np.testing.assert_array_equal(in_order(third, "features", "vector"), Words().encode(read))
    assert (third.status()["rows_embedded"], third.status()["rows_reused"]) == (45, 46)
    [hit] = third.search(text=OWN[1], top=1, encoder=Words()).to_pylist()
    assert hit["distance"] == pytest.approx(0, abs=1e-5)


def test_an_object_can_ask_for_the_texts_as_they_are(night):
    night(MAILS, features=Words())
    encoder = Words()
    encoder.raw_text = True
    results = night(MAILS, features=encoder)
    np.testing.assert_array_equal(in_order(results, "features", "vector"), Words().encode(MAILS))
    assert "boilerplate" not in results.commit.tables


def test_passages_and_languages_are_found_in_any_part_of_the_input(run, tmp_path):
    needs.model(PUBLISHED["minilm"])
    (tmp_path / "in").mkdir()
    spanish = [f"El paquete número {it} todavía no ha llegado a mi casa." for it in range(30)]
    # The choice of columns and the first choice of a model see only some of the files.
    for number in range(10):
        texts = [f"Where is my order {number}{it}?" for it in range(5)]
        texts = {1: spanish, 7: MAILS[:40:2]}.get(number, texts)
        write_csv(tmp_path / f"in/{number}.csv", text=texts)
    results = run(tmp_path / "in", features="minilm")
    assert passages(results) == {NOTICE[:-1]}
    assert MULTILINGUAL in results.manifest.features.encoder.description


def test_a_foreign_footer_does_not_make_the_texts_foreign(night):
    needs.model(PUBLISHED["minilm"])
    results = night([f"{text}\n{GERMAN} {GERMAN}" for text in OWN])
    assert results.manifest.features.encoder.description == "all-MiniLM-L6-v2 in 8 bits"


def test_a_released_store_is_searched_as_it_was_made_and_then_embeds_what_changes(run, tmp_path):
    """Version 0.1.0 ran `mails.csv` into the store, named a cluster, and split labelled items.

    Of its 61 texts, 12 end in NOTICE and the last is past the model's length.
    """
    needs.model(PUBLISHED["minilm"])
    with tarfile.open(RELEASED / "mails.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = uc.open(tmp_path / "store")
    texts = before.files.read_table(before.manifest.segments[0].content)["content"].to_pylist()
    tables = {"items": "cluster", "labels": "label", "splits": "split"}
    known = {table: by_id(before, table, column) for table, column in tables.items()}

    def finds_itself(results, text):
        return results.search(text=text, top=1)["distance"][0].as_py() < 0.005

    assert NOTICE in texts[0]
    assert finds_itself(before, texts[0])
    assert finds_itself(before, texts[-1])
    assert not finds_itself(before, OWN[0])

    after = run(tmp_path / "mails.csv", id_column="id", clusters=3)
    assert (after.status()["rows_embedded"], after.status()["rows_reused"]) == (13, 48)
    assert all(finds_itself(after, text) for text in (texts[0], OWN[0], texts[-1]))
    assert {table: by_id(after, table, column) for table, column in tables.items()} == known
    assert after.table("names").to_pylist() == [{"cluster": 1, "name": "Mine"}]
    again = run(tmp_path / "mails.csv", id_column="id", clusters=3)
    assert again.status()["rows_embedded"] == 0


def test_unprepared_texts_are_not_carried_over(night, tmp_path, set_sizes):
    set_sizes(file_settle_seconds=0)
    night(OWN, features=Words())
    columns = {"id_column": "id", "text_column": "text", "clusters": 3, "report": False}
    plan = make_plan(
        uc.Job(inputs=tmp_path / "mails.csv", out=tmp_path / "store", features=Words(), **columns)
    )
    assert is_unchanged(plan)
    assert not is_unchanged(replace(plan, features=replace(plan.features, preparation=None)))
