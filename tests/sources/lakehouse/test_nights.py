"""Nights on a table that its own library changes, and whose own scan gives the expected rows."""

import pyarrow as pa
import pytest

import unsupervised_core as uc
from tests.samples import blobs, by_id, write_csv
from tests.sources.lakehouse.tables import FORMATS

VECTORS = blobs(200)[0]


def rows(numbers, shift=0):
    vectors = pa.array([VECTORS[it + shift] for it in numbers], pa.list_(pa.float32()))
    return pa.table({"id": [f"t{it}" for it in numbers], "vector": vectors})


@pytest.mark.parametrize("form", FORMATS)
def test_each_night_has_the_live_rows_embeds_only_new_ones_and_keeps_labels(form, run, tmp_path):
    table = form(tmp_path, rows(range(40)))
    table.append(rows(range(40, 60)))
    labels = {"t1": "kept", "t2": "edited"}

    def night(live=None):
        results, live = run(table.path, neighbors=0), (live or table.rows()).to_pydict()
        expected = dict(zip(live["id"], live["vector"], strict=True))
        assert by_id(results, "features", "vector") == expected
        assert f"of the {form.__name__} table" in results.manifest.features.layout.notes[0]
        return results

    assert night().status()["rows_embedded"] == 60
    file = write_csv(tmp_path / "labels.csv", id=labels, label=labels.values())
    uc.import_labels(tmp_path / "store", file)

    older = {path: path.read_bytes() for path in table.data_files()}
    table.append(rows(range(60, 70)))
    live = table.rows()
    for path in older:  # To read one would now fail the night.
        path.unlink()
    assert night(live).status()["rows_embedded"] == 10
    for path, data in older.items():
        path.write_bytes(data)

    table.update(rows([2, 45], shift=100))
    status = night().status()
    assert (status["rows_embedded"], status["items_edited"], status["items_new"]) == (2, 2, 0)

    table.delete("id in ('t3', 't4', 't65')")
    status = night().status()
    assert (status["rows_embedded"], status["items_removed"]) == (0, 3)

    table.compact()
    results = night()
    assert results.status()["rows_embedded"] == 0
    assert len(set(results.table("items")["source"].to_pylist())) == 1
    assert by_id(results, "labels", "label") == labels
