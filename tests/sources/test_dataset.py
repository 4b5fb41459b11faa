import threading
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unsupervised_core import sources
from unsupervised_core.errors import InputError

TEXTS = pa.table({"text": ["where is my card", "my card has not come", "how do I top up"]})


@dataclass(frozen=True)
class Chunk(sources.Partition):
    table: pa.Table

    def read(self, options):
        return [self.table]


class Frame:
    def __init__(self, tables, versions):
        self.connection = threading.Lock()  # which cannot be pickled
        self.pairs = list(zip(tables, versions, strict=True))

    def snapshot(self):
        return None

    def partitions(self):
        return [Chunk(f"chunk {n}", v, t.nbytes, t) for n, (t, v) in enumerate(self.pairs)]


@pytest.fixture
def frame(monkeypatch):
    """Register a source of these tables, and give its address."""
    monkeypatch.setattr("unsupervised_core.sources.dataset._openers", [])

    def register(*tables, versions=None):
        source = Frame(tables, versions or [None] * len(tables))
        sources.register_source(lambda location, job: source if location == "frame://" else None)
        return "frame://"

    return register


def test_the_same_rows_give_the_same_items_as_from_parquet(read, frame, tmp_path):
    table = pa.table(
        {
            "city": pa.array(["Oslo", "Rome", "Oslo", "Rome"]).dictionary_encode(),
            "trip": [{"km": 1.5 * n, "note": "x"} for n in (3, 1, 4, 9)],
            "wait": pa.array([1000, 2500, 4000, 500], pa.duration("ms")),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    from_file, got = read(tmp_path / "a.parquet"), read(frame(table))
    assert got.features == {"city": "category", "trip.km": "number", "wait": "number"}
    assert got.items.drop_columns("source").equals(from_file.items.drop_columns("source"))


def test_a_large_batch_is_cut_and_its_rows_are_numbered_on(read, frame, set_sizes):
    set_sizes(batch_rows=2)
    got = read(frame(TEXTS))
    assert [batch.items["row"].to_pylist() for batch in got.batches] == [[0, 1], [2]]


def test_sources_and_files_mix_in_the_order_of_the_inputs(read, frame, write, tmp_path):
    file = write("in/a.csv", "text\nplease close my account\n")
    write("in/README.md", "About the data")
    assert read([tmp_path / "in", frame(TEXTS)])["source"] == [str(file), *["chunk 0"] * 3]
    assert read([frame(TEXTS), tmp_path / "in"])["source"] == [*["chunk 0"] * 3, str(file)]


def test_without_a_snapshot_the_versions_of_all_partitions_stand_for_one(frame, job_for):
    def snapshot(*versions):
        return sources.open_inputs(job_for(frame(TEXTS, TEXTS, versions=versions))).snapshot

    assert snapshot("1", "2") == snapshot("1", "2") != snapshot("1", "3")
    assert snapshot("1", None) is None


@pytest.mark.parametrize("tables", [[], [TEXTS[:0]]], ids=["no partition", "no row"])
def test_an_empty_source_gets_a_message(read, frame, tables):
    with pytest.raises(InputError, match="has no data rows"):
        read(frame(*tables))
