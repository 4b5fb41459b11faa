"""A store after many nights, beside what a fresh run makes of the same input."""

import shutil
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from sklearn.neighbors import NearestNeighbors

import unsupervised_core as uc
from tests import needs
from tests.samples import Words, by_id, texts, write_csv, write_vectors
from unsupervised_core.errors import BadRunError
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store.arrays import to_matrix


def true_recall(results):
    rows = results.table("features")
    ids = np.array(rows["id"].to_pylist())
    truth = NearestNeighbors(n_neighbors=10).fit(to_matrix(rows["vector"])).kneighbors()[1]
    found = by_id(results, "neighbors", "neighbor_ids")
    assert found.keys() == set(ids)
    return (
        np.mean([len({*found[id]} & {*ids[row]}) for id, row in zip(ids, truth, strict=True)]) / 10
    )


class Ids:
    """Watches the cluster ids of a store's runs."""

    def __init__(self):
        self.seen, self.alive = set(), set()

    def check(self, results):
        now = set(results.table("clusters")["cluster"].to_pylist())
        assert not (now - self.alive) & self.seen, "a retired id came back"
        self.seen, self.alive = self.seen | now, now


def test_thirty_nights_end_as_well_as_a_fresh_run(run, tmp_path):
    random = np.random.default_rng(0)
    centres, mapping = random.normal(0, 2.5, (30, 12)), random.normal(size=(12, 32))

    def draw(count, topics):
        latent = centres[random.choice(topics, count)] + random.normal(size=(count, 12))
        return (latent @ mapping).astype(np.float32)

    def night(**job):
        file = write_vectors(tmp_path / "in.parquet", list(rows.values()), list(rows))
        return run(file, clusters=20, id_column="id", **job)

    # Enough rows for the search to be approximate. Every third night, a new topic begins.
    rows = {f"0-{n}": it for n, it in enumerate(draw(7000, range(20)))}
    ids = Ids()
    ids.check(night())
    for number in range(1, 31):
        topics, order = range(number // 3, 20 + number // 3), list(rows)
        for id in order[:100]:
            del rows[id]
        rows |= zip(random.choice(order[100:], 40).tolist(), draw(40, topics), strict=True)
        new = [*draw(80, topics), *draw(50, topics[-1:])]
        rows |= {f"{number}-{n}": it for n, it in enumerate(new)}
        ids.check(results := night())

    fresh = night(out=tmp_path / "fresh")
    assert by_id(results, "features", "vector") == by_id(fresh, "features", "vector")
    assert results.status()["inertia"] <= 1.03 * fresh.status()["inertia"]
    assert true_recall(results) >= 0.95
    assert len(ids.seen) > 20


def test_any_history_ends_with_the_tables_of_a_fresh_run(scheduler):
    names = st.sampled_from([f"item{number}" for number in range(14)])

    class Nights(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.ids, self.stored, self.last = (
                Path(tempfile.mkdtemp()),
                Ids(),
                {},
                None,
            )
            self.rows = {f"stays{number}": number for number in range(3)}

        def run(self, out, **job):
            columns = {"id": list(self.rows), "text": texts(self.rows.values())}
            job |= {"features": Words(), "id_column": "id", "neighbors": 3, "report": False}
            file = write_csv(self.folder / "in.csv", **columns)
            return uc.run(uc.Job(inputs=file, out=self.folder / out, scheduler=scheduler, **job))

        @rule(
            written=st.dictionaries(names, st.integers(0, 20)),
            deleted=st.sets(names, max_size=4),
            clusters=st.integers(2, 3),
            keep=st.sampled_from([None, 1]),
        )
        def night(self, written, deleted, **job):
            self.rows = {id: n for id, n in self.rows.items() if id not in deleted} | written
            self.last = self.run("store", **job)
            self.ids.check(self.last)
            unseen = [n for n in self.rows.values() if n not in self.stored.values()]
            assert self.last.status()["rows_embedded"] <= len(unseen)
            assert self.last.status()["items_new"] == len(self.rows.keys() - self.stored.keys())
            self.stored = dict(self.rows)

        def teardown(self):
            if self.last:
                fresh = self.run("fresh", clusters=2)
                for table, column in ("features", "vector"), ("items", "row"):
                    assert by_id(self.last, table, column) == by_id(fresh, table, column)
                found = by_id(self.last, "neighbors", "distances")
                for id, distances in by_id(fresh, "neighbors", "distances").items():
                    assert found[id] == pytest.approx(distances, abs=1e-5)
            shutil.rmtree(self.folder)

    run_state_machine_as_test(Nights, settings=settings(max_examples=4, stateful_step_count=4))


def test_the_last_tenth_of_banking77_is_all_that_is_embedded(banking, run, tmp_path):
    whole = needs.dataset("banking77/train.csv")
    most = pd.read_csv(whole, keep_default_na=False).sample(frac=0.9, random_state=0)
    most.to_csv(tmp_path / "most.csv", index=False)
    shutil.copytree(banking, tmp_path / "store", symlinks=True)  # to reuse its vectors
    first = run(tmp_path / "most.csv", clusters=77, refit=True, max_lost=1)
    second = run(whole, clusters=77)

    before, after = (by_id(it, "items", "cluster") for it in (first, second))
    new_texts = ~pd.read_csv(whole).text.str.strip().isin(most.text.str.strip())
    assert second.status()["rows_embedded"] == new_texts.sum() <= 1000
    assert np.mean([after[id] == cluster for id, cluster in before.items()]) >= 0.98
    assert by_id(second, "features", "vector") == by_id(uc.open(banking), "features", "vector")


def test_small_segments_are_joined_when_they_pile_up(run, tmp_path, set_sizes):
    set_sizes(max_small_segments=2)
    counts = []
    for rows in (10, 12, 14):
        results = run(write_csv(tmp_path / "in.csv", text=texts(range(rows))), features=Words())
        counts.append(len(results.files_of("features")))
    assert counts == [1, 2, 1]
    assert (results.status()["rows_embedded"], results.status()["items_edited"]) == (2, 0)
    stored = results.table("features")["vector"].to_pylist()
    assert sorted(stored) == sorted(Words().encode(texts(range(14))).tolist())


def export(url, numbers):
    rows = pd.DataFrame({"id": [f"t{n}" for n in numbers], "text": texts(numbers.values())})
    with fsspec.open(url, "w") as to:
        rows.to_csv(to, index=False)


def same(numbers):
    return {number: number for number in numbers}


def test_files_are_renamed_edited_appended_to_and_deleted(run, place):
    fs, job = fsspec.url_to_fs(place)[0], {"out": f"{place}/store", "id_column": "id"}
    for name, numbers in {"a": range(30), "b": range(30, 50), "c": range(50, 54)}.items():
        export(f"{place}/in/{name}.csv", same(numbers))
    first = run(f"{place}/in", features=Words(), **job)
    first.name(cluster := by_id(first, "items", "cluster")["t0"], "cards")

    fs.mv(f"{place}/in/a.csv", f"{place}/in/renamed.csv")
    export(f"{place}/in/b.csv", same(range(30, 50)) | {30: 90, 60: 60, 61: 61})
    fs.rm(f"{place}/in/c.csv")
    second = run(f"{place}/in", features=Words(), **job)
    counts = second.manifest.counts
    assert (counts.items_new, counts.items_edited, counts.items_removed) == (2, 1, 4)
    assert counts.rows_embedded == 3
    assert by_id(second, "items", "source")["t0"].endswith("renamed.csv")
    assert by_id(second, "items", "key")["t30"] == by_id(first, "items", "key")["t30"]

    third = run(f"{place}/in", features=Words("another model"), **job)
    assert third.status()["rows_embedded"] == 52
    assert {"cluster": cluster, "name": "cards"} in third.table(
        "clusters", ["cluster", "name"]
    ).to_pylist()


def test_daily_exports_that_overlap_need_append_and_lose_nothing(run, place):
    job = {"out": f"{place}/store", "id_column": "id", "features": Words()}
    export(f"{place}/monday.csv", same(range(30)))
    export(f"{place}/tuesday.csv", same(range(25, 40)))
    run(f"{place}/monday.csv", **job)
    with pytest.raises(BadRunError, match="--append"):
        run(f"{place}/tuesday.csv", **job)
    results = run(f"{place}/tuesday.csv", append=True, **job)
    assert sorted(by_id(results, "items", "row")) == sorted(f"t{n}" for n in range(40))
    assert results.status()["rows_embedded"] == 10


def test_a_file_that_changes_during_a_run_is_not_stale_for_good(scheduler, place, set_sizes):
    set_sizes(file_settle_seconds=0)
    export(file := f"{place}/in.csv", same(range(9)))
    settings = {"id_column": "id", "features": Words(), "clusters": 2, "report": False}
    job = uc.Job(inputs=file, out=f"{place}/store", scheduler=scheduler, **settings)

    def edit_after_reading(stage, context, state):
        state = stage(context, state)
        if stage.__name__ == "read":
            export(file, same(range(9)) | {0: 3})
        return state

    with Run(job) as first:
        first.execute(edit_after_reading)
    assert by_id(uc.run(job), "features", "vector")["t0"] == Words().encode(texts([3]))[0].tolist()
