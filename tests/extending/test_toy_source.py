"""A source that is one file, with no edit elsewhere, runs on worker processes to the report."""

import pytest
from sklearn.metrics import adjusted_rand_score

from tests.extending import toy_source
from tests.extending.toy_source import ROWS
from tests.samples import by_id

NOBODY = "tcp://127.0.0.1:0"  # no port: a run that asks for workers fails


@pytest.fixture(autouse=True)
def no_corrections(monkeypatch):
    monkeypatch.setattr(toy_source, "REVISIONS", {})


def test_a_toy_source_runs_through_to_the_report(run):
    results = run("toy://3", report=True)
    items = results.table("items").sort_by([("source", "ascending"), ("row", "ascending")])
    places = [(day, row) for day in range(3) for row in range(ROWS)]
    assert items.select(["id", "source", "row"]).to_pylist() == [
        {"id": f"day{day}-{row}", "source": f"day {day}", "row": row} for day, row in places
    ]
    assert adjusted_rand_score([row % 2 for _, row in places], items["cluster"].to_numpy()) == 1
    assert "celsius" in results.report().read_text()


def test_later_nights_embed_only_the_partition_that_changed(run):
    before = by_id(run("toy://3"), "items", "key")

    same = run("toy://3", scheduler=NOBODY).status()
    assert (same["commit"], same["rows_embedded"], same["rows_reused"]) == (2, 0, 3 * ROWS)

    toy_source.REVISIONS[1] = 1
    results = run("toy://3")
    status = results.status()
    assert (status["items_edited"], status["items_new"], status["items_removed"]) == (ROWS, 0, 0)
    assert (status["rows_embedded"], status["rows_reused"]) == (ROWS, 2 * ROWS)
    assert by_id(results, "items", "key") == before
