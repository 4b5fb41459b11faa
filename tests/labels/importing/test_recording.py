import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unsupervised_core as uc
from tests.labels.people import commit_of, give, labels_of
from tests.queueing import fill, queue
from tests.samples import Words, blobs, by_id, texts, write_csv, write_vectors
from tests.stores import first_run
from tests.teaching import field
from unsupervised_core.engine.cluster import connection, on_demand
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts
from unsupervised_core.pipeline.summary import summarise
from unsupervised_core.store.files import Files
from unsupervised_core.store.id_lookup import likely_segments
from unsupervised_core.store.manifest import listed_files, read_manifest


@pytest.fixture
def store(once, scheduler, tmp_path):
    """Thirty items, v0 to v29, whose keys are their numbers."""
    return shutil.copytree(first_run(once, scheduler), tmp_path / "store", symlinks=True)


@pytest.fixture(params=["one bucket", "many buckets"])
def buckets(request, set_sizes):
    if request.param == "many buckets":
        set_sizes(bucket_rows=3)


def test_giving_the_same_labels_twice_makes_no_second_commit(store):
    first = give(store, {"v1": "cat", "v2": "dog"})
    commit = commit_of(store)
    again = give(store, {"v1": "cat", "v2": "dog"})
    assert (first.counts["new"], again.counts["new"], again.counts["unchanged"]) == (2, 0, 2)
    assert commit_of(store) == commit
    assert labels_of(store) == {"v1": "cat", "v2": "dog"}


def test_a_correction_and_a_withdrawal_keep_the_old_label_on_record(store):
    give(store, {"v1": "cat", "v2": "dog"})
    found = give(store, {"v1": "lynx", "v2": None, "v3": None})
    assert (found.counts["corrected"], found.counts["withdrawn"], found.counts["unchanged"]) == (
        1,
        1,
        1,
    )
    assert found.rows("corrected").to_pylist() == [
        {"line": 2, "id": "v1", "label": "lynx", "current": "cat"}
    ]
    assert labels_of(store) == {"v1": "lynx"}
    history = uc.open(store).table("label_history")
    assert history["id"].to_pylist() == ["v1", "v2", "v1", "v2"]
    assert history["label"].to_pylist() == ["cat", "dog", "lynx", None]
    assert all(file.path.startswith("work/") for file in commit_of(store).tables["label_history"])


def test_an_old_file_undoes_no_later_correction_unless_it_is_told_to(store):
    old = {"v1": "cat", "v2": "dog"}
    give(store, old)
    give(store, {"v1": "lynx", "v2": None}, origin="fixes.csv")
    assert give(store, old).rows("outdated").to_pylist() == [
        {"line": 2, "id": "v1", "label": "cat", "current": "lynx"},
        {"line": 3, "id": "v2", "label": "dog", "current": None},
    ]
    assert labels_of(store) == {"v1": "lynx"}
    give(store, old, overwrite=True)
    assert labels_of(store) == old


def test_a_file_that_only_agreed_undoes_no_later_correction_either(store):
    for origin, label in ("a", "cat"), ("b", "cat"), ("fix", "dog"), ("b", "cat"):
        give(store, {"v1": label}, origin=origin)
    assert labels_of(store) == {"v1": "dog"}


def test_a_file_that_is_edited_back_and_forth_corrects_itself(store):
    for label in ("cat", "dog", "cat"):
        give(store, {"v1": label})
        assert labels_of(store) == {"v1": label}


@pytest.mark.usefixtures("buckets")
def test_unknown_rows_and_conflicts_come_back_and_the_rest_is_taken(store):
    rows = [("v1", "cat"), ("nobody", "cat"), ("v2", "dog"), ("v1", "dog"), ("v2", "dog")]
    found = give(store, [{"id": id, "label": label} for id, label in rows])
    assert found.rows("unknown").to_pylist() == [
        {"line": 3, "id": "nobody", "label": "cat", "current": None}
    ]
    assert found.rows("conflict")["line"].to_pylist() == [2, 5]
    assert (found.counts["new"], labels_of(store)) == (1, {"v2": "dog"})


@pytest.mark.usefixtures("buckets")
def test_a_key_beats_a_mangled_id_but_another_stores_key_labels_nothing(store):
    files = Files.at(store)
    [segment] = read_manifest(files, commit_of(store).run).segments
    check = [it.hex()[:6] for it in files.read_table(segment.content)["hash"].to_pylist()]
    rows = [
        {"key": 1, "id": "v7", "check": check[1], "label": "mangled"},
        {"key": 2, "id": "v2", "check": "000000", "label": "edited"},
        {"key": 3, "id": "v4", "check": "000000", "label": "foreign"},
        {"key": 5, "id": "v6", "check": check[6], "label": "the same item elsewhere"},
        {"key": 99, "id": "v8", "label": "no such key"},
    ]
    assert give(store, rows).rows("unknown")["label"].to_pylist() == ["foreign", "no such key"]
    assert labels_of(store) == {"v1": "mangled", "v2": "edited", "v6": "the same item elsewhere"}


@pytest.mark.parametrize("buckets", ["many buckets"], indirect=True)
@pytest.mark.usefixtures("buckets")
def test_a_label_waits_for_an_item_that_has_left(store, run, tmp_path):
    give(store, {"v0": "cat", "v1": "dog"})
    vectors, ids = blobs(30)[0], [f"v{number}" for number in range(30)]
    run(write_vectors(tmp_path / "in.parquet", vectors[1:], ids[1:]), neighbors=0)
    assert (labels_of(store), commit_of(store).section(Work).labels.gone) == ({"v1": "dog"}, 1)
    run(write_vectors(tmp_path / "in.parquet", vectors, ids), neighbors=0)
    assert (labels_of(store), commit_of(store).section(Work).labels.gone) == (
        {"v0": "cat", "v1": "dog"},
        0,
    )
    keys = by_id(uc.open(store), "items", "key")
    assert by_id(uc.open(store), "labels", "key") == {"v0": keys["v0"], "v1": keys["v1"]}


def test_a_label_columns_changed_cells_count_and_its_unchanged_ones_undo_nothing(run, tmp_path):
    def night(kinds, note, **job):
        columns = {"id": "abcdef", "text": texts(range(6)), "kind": kinds, "note": [note] * 6}
        columns["label_source"] = [""] * 5 + ["predicted"]
        file = write_csv(tmp_path / "in.csv", **columns)
        return by_id(run(file, features=Words(), neighbors=0, **job), "labels", "label")

    store = tmp_path / "store"
    found = night(["x", "x", "x", "", " ", "x"], 1, id_column="id", label_column="kind")
    assert found == {"a": "x", "b": "x", "c": "x"}
    give(store, {"a": "mine", "b": "mine", "d": "x"})
    found = night(["x", "X", "", "x", "z", ""], 2)
    assert found == {"a": "mine", "b": "X", "c": "x", "d": "x", "e": "z"}
    line = label_facts(commit_of(store).section(Work))["Labels"]
    assert "replaced 1 imported label; some differ only in case" in line
    give(store, {"d": "mine"})
    history = commit_of(store).section(Work).labels.history
    assert night(["x", "X", "", "x", "z", ""], 3) == found | {"d": "mine"}
    night(["x", "X", "", "x", "z", ""], 3, refit=True)  # No segment is new.
    assert commit_of(store).section(Work).labels.history == history


def test_labels_stay_with_their_rows_when_a_feature_becomes_the_label_column(run, tmp_path):
    points = blobs(40, dims=2)[0]
    kinds = ["a", "b", "", ""] * 10
    file = write_csv(tmp_path / "in.csv", x=points[:, 0], y=points[:, 1], kind=kinds)
    first = run(file, neighbors=0)
    ids = {row: id for id, row in by_id(first, "items", "row").items()}
    give(tmp_path / "store", {ids[2]: "mine"})

    second = run(file, neighbors=0, label_column="kind")
    assert [column.name for column in second.manifest.features.layout.columns] == ["x", "y"]
    assert second.table("items", ["row", "key"]) == first.table("items", ["row", "key"])
    rows = by_id(second, "items", "row")
    found = {rows[id]: label for id, label in labels_of(tmp_path / "store").items()}
    assert found == {row: kind for row, kind in enumerate(kinds) if kind} | {2: "mine"}

    third = run(file, neighbors=0, label_column="", columns="x,y,kind")  # and back again
    assert third.table("items", ["row", "key"]) == first.table("items", ["row", "key"])


def test_a_repeated_id_loses_no_label_and_hides_no_conflict(run, tmp_path):
    def night(*rows):
        ids, kinds, marks = zip(*rows, strict=True)
        columns = {"id": ids, "text": texts([ord(id) for id in ids]), "kind": kinds}
        file = write_csv(tmp_path / "in.csv", **columns, label_source=marks)
        job = {"id_column": "id", "text_column": "text", "label_column": "kind"}
        return run(file, features=Words(), neighbors=0, **job)

    store = tmp_path / "store"
    rows = [("a", "x", ""), ("b", "x", ""), ("c", "x", ""), ("d", "3.0", ""), ("e", "", "")]
    rows += [("a", "", ""), ("b", "y", ""), ("c", "y", "predicted"), ("d", "3", "")]
    results = night(*rows)
    assert labels_of(store) == {"a": "x", "b": "y", "c": "x", "d": "3"}
    assert by_id(results, "items", "row") == {"a": 5, "b": 6, "c": 7, "d": 8, "e": 4}
    reasons = by_id(results, "rejects", "reason")
    assert [id for id, it in reasons.items() if "another label" in it] == ["b"]
    assert "1 row" in summarise(results).facts["Conflicts"]

    give(store, {"a": "mine"})
    night(("e", "w", ""), ("e", "z", ""), *rows)  # No stored row changes.
    assert labels_of(store) == {"a": "mine", "b": "y", "c": "x", "d": "3", "e": "z"}


@pytest.mark.parametrize("is_queue", [True, False])
def test_one_label_starts_no_cluster_and_reads_one_segment(
    once, scheduler, tmp_path, monkeypatch, is_queue
):
    store, opened, parquet = field(once, scheduler, tmp_path), set(), Files.parquet
    file = fill(queue(store, tmp_path / "queue.csv", ["v7"]).path, ["cat"])
    if not is_queue:
        file = write_csv(tmp_path / "plain.csv", id=["v7"], label=["cat"])

    def recording(files, file):
        opened.add(file)
        return parquet(files, file)

    monkeypatch.setattr(on_demand, "_THREADED_ITEMS", 0)
    monkeypatch.setattr(connection, "start_local_cluster", None)
    monkeypatch.setattr(Files, "parquet", recording)
    assert uc.import_labels(store, file).new == 1
    manifest = uc.open(store).manifest
    of_the_run = set(listed_files(manifest))
    assert len(manifest.segments) == 3
    assert opened & of_the_run == {manifest.segments[0].content}
    assert labels_of(store) == {"v7": "cat"}


def test_an_id_is_found_although_a_damaged_filter_denies_it(once, scheduler, tmp_path, set_sizes):
    set_sizes(footer_read_bytes=64)  # as in a large file, of which only what is read is verified
    results = uc.open(store := field(once, scheduler, tmp_path))
    path = results.files.url(results.manifest.segments[0].content.path)
    ids = pq.read_metadata(path).row_group(0).column(pq.read_schema(path).get_field_index("id"))
    with Path(path).open("r+b") as stream:
        stream.seek(ids.bloom_filter_offset + 32)  # past its header
        stream.write(bytes(ids.bloom_filter_length - 32))
    assert likely_segments(results.files, results.manifest.segments, pa.array(["v7"]))[0] == []
    give(store, {"v7": "cat"})
    assert labels_of(store) == {"v7": "cat"}
    assert len(results.search(id="v7", top=2)) == 2


def test_many_ids_are_found_among_many_segments(once, scheduler, tmp_path, set_sizes):
    store, labels = field(once, scheduler, tmp_path), {f"v{n}": str(n) for n in range(0, 3000, 7)}
    set_sizes(segment_rows=300)
    assert len(give(store, labels | {"nobody": "x"}).rows("unknown")) == 1
    assert labels_of(store) == labels
