"""Floods of equal items, and data without clusters."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.samples import by_id, write_csv, write_vectors
from unsupervised_core.pipeline.summary import summarise

SUBJECTS, ANSWERS, STOCK = 5, 200, 4


class Subjects:
    """Answers overlap around their subject's axis, and stock answers lie near one more axis."""

    def encode(self, batch):
        return [vector(text) for text in batch]


def vector(text):
    kind, number = text.split()
    axis, spread = (int(number) % SUBJECTS, 0.14) if kind == "answer" else (SUBJECTS, 0.2)
    return np.eye(32)[axis] + np.random.default_rng([axis, int(number)]).normal(0, spread, 32)


def answers_with_stock(copies):
    texts = [f"answer {it}" for it in range(ANSWERS)]
    texts += [f"stock {it % STOCK}" for it in range(copies)]
    return {"id": [f"r{it}" for it in range(len(texts))], "text": texts}


def agreement_of_answers(results):
    clusters = by_id(results, "items", "cluster")
    found = [clusters[f"r{it}"] for it in range(ANSWERS)]
    return adjusted_rand_score(np.arange(ANSWERS) % SUBJECTS, found)


@pytest.mark.parametrize("clusters", ["auto", SUBJECTS + 1])
@pytest.mark.parametrize("nights", [[3000], [0, 100, 3000]], ids=["at once", "later"])
def test_stock_answers_do_not_crowd_out_the_subjects(run, tmp_path, clusters, nights):
    job = {"features": Subjects(), "text_column": "text", "clusters": clusters, "neighbors": 0}
    for copies in nights:
        results = run(write_csv(tmp_path / "in.csv", **answers_with_stock(copies)), **job)
    assert agreement_of_answers(results) > 0.9
    assert results.status()["clusters"] <= SUBJECTS + STOCK + 1


def test_copies_that_fill_the_sample_do_not_hide_the_other_vectors(run, tmp_path):
    rows = answers_with_stock(100_000)
    known = {text: vector(text) for text in set(rows["text"])}
    file = write_vectors(tmp_path / "in.parquet", [known[it] for it in rows["text"]], rows["id"])
    assert agreement_of_answers(run(file, clusters="auto", neighbors=0)) > 0.9


def test_a_run_on_noise_says_that_it_found_no_structure(run, tmp_path):
    noise = np.random.default_rng(0).random((900, 5))
    for rows in (850, 900):
        file = write_vectors(tmp_path / "in.parquet", noise[:rows])
        results = run(file, clusters="auto", neighbors=0)
        assert results.status()["clusters"] == 2
        assert "found no structure" in str(summarise(results))
    noise[::2] += 1
    file = write_vectors(tmp_path / "in.parquet", noise)
    results = run(file, clusters="auto", neighbors=0, refit=True)
    assert "no structure" not in str(summarise(results))
