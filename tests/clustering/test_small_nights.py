"""Nights that keep the centroids, and the changes that call for a refresh."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import unsupervised_core as uc
from tests.samples import Words, blobs, by_id, texts, write_csv, write_vectors
from unsupervised_core.pipeline.run import Run

pytestmark = pytest.mark.slow

VECTORS = np.random.default_rng(0).permutation(blobs(1100, groups=4)[0])


def run_job(job):
    """Return the results and the assignments. No row moves here, so a kept segment is unchanged."""
    assignments = []

    def call_stage(stage, context, state):
        if stage.__name__ == "cluster" and (last := context.plan.previous):
            items = dict(zip(last.segments, last.tables["items"], strict=True))
            provenance = tuple(map(items.get, state.segments, state.provenance))
            unchanged = tuple(it in items for it in state.segments)
            state = replace(state, provenance=provenance, unchanged=unchanged)
        state = stage(context, state)
        assignments[:] = state.assignments
        return state

    with Run(job) as run:
        return run.execute(call_stage), tuple(assignments)


class Folder:
    """An input of vectors in several files, whose first night has 1,000 in four segments."""

    def __init__(self, folder, scheduler):
        self.path, self.vectors = folder / "in", {}
        self.path.mkdir()
        settings = {"clusters": 4, "id_column": "id", "neighbors": 0, "report": False}
        self.job = uc.Job(inputs=self.path, out=folder / "store", scheduler=scheduler, **settings)
        for part in range(4):
            self.write(part, range(250 * part, 250 * (part + 1)))
        self.first = self.run()

    def write(self, part, numbers, vectors=None):
        vectors = VECTORS[list(numbers)] if vectors is None else vectors
        ids = [f"v{it}" for it in numbers]
        self.vectors |= zip(ids, vectors, strict=True)
        write_vectors(self.path / f"{part}.parquet", vectors, ids)

    def run(self):
        results, self.assignments = run_job(self.job)
        return results

    def check(self, results):
        """The tables agree with the input's vectors."""
        items, clusters = (results.table(it).to_pandas() for it in ("items", "clusters"))
        distances = cdist([self.vectors[it] for it in items.id], np.stack(clusters.centroid))
        assert items.cluster.tolist() == clusters.cluster[distances.argmin(axis=1)].tolist()
        for at, it in enumerate(clusters.itertuples()):
            is_member = (items.cluster == it.cluster).to_numpy()
            assert it.size == is_member.sum()
            assert it.inertia == pytest.approx(np.square(distances[is_member, at]).sum(), rel=1e-4)
            assert {*it.exemplars, *it.borderline} <= set(items.id[is_member])
            assert len(set(it.exemplars)) == 5


@pytest.fixture
def folder(tmp_path, scheduler, set_sizes):
    set_sizes(segment_rows=250, file_settle_seconds=0)
    return Folder(tmp_path, scheduler)


def centroids(results):
    return results.table("clusters")["centroid"].to_pylist()


def test_centroids_stay_until_the_changes_of_several_nights_pass_two_percent(folder):
    for part, start in enumerate((1000, 1010), start=4):
        folder.write(part, range(start, start + 10))
        folder.check(results := folder.run())
        assert centroids(results) == centroids(folder.first)
        assert sum(results.table("changes")["new_items"].to_pylist()) == 10
    folder.write(6, range(1020, 1030))
    folder.check(results := folder.run())
    assert centroids(results) != centroids(folder.first)
    assert (
        by_id(results, "items", "cluster").items() > by_id(folder.first, "items", "cluster").items()
    )


def test_only_new_segments_are_assigned(folder):
    folder.write(4, range(1000, 1005))
    folder.run()
    assert folder.assignments[:4] == folder.first.manifest.tables["items"]


def test_deleted_and_edited_exemplars_give_way_to_other_members(folder):
    clusters = folder.first.table("clusters").to_pylist()
    shown = sorted(int(id[1:]) for it in clusters for id in it["exemplars"] + it["borderline"])
    *deleted, edited = [it for it in shown if it < 250]
    numbers = [it for it in range(250) if it not in deleted]
    vectors = VECTORS[numbers]
    vectors[numbers.index(edited)] = VECTORS[cdist(VECTORS[[edited]], VECTORS).argmax()]
    folder.write(0, numbers, vectors)
    folder.check(results := folder.run())
    assert deleted
    assert centroids(results) == centroids(folder.first)


def test_a_small_new_topic_is_not_kept_waiting(folder):
    folder.write(4, range(2000, 2012), VECTORS[:12] / 100 + 500)
    folder.check(results := folder.run())
    assert {by_id(results, "items", "cluster")[f"v{it}"] for it in range(2000, 2012)} == {4}


def test_the_night_after_an_erasure_shows_five_exemplars_again(folder):
    uc.forget(folder.job.out, folder.first.table("clusters")["exemplars"][0].as_py()[:2])
    folder.check(folder.run())


def test_names_stay_while_items_are_only_added(scheduler, tmp_path, set_sizes):
    set_sizes(file_settle_seconds=0)
    (tmp_path / "in").mkdir()
    write_csv(tmp_path / "in/a.csv", text=texts(range(300)))
    settings = {"clusters": 2, "features": Words(), "report": False, "scheduler": scheduler}
    job = uc.Job(inputs=tmp_path / "in", out=tmp_path / "store", **settings)
    first, _ = run_job(job)
    write_csv(tmp_path / "in/b.csv", text=texts(range(300, 303)))
    second, _ = run_job(job)
    columns = ["cluster", "name", "terms", "centroid"]
    assert second.table("clusters", columns).equals(first.table("clusters", columns))
    assert sum(second.table("clusters")["size"].to_pylist()) == 303
