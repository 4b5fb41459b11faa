from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import duckdb
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests.samples import blobs, write_vectors
from unsupervised_core.clustering.names.rename import set_name
from unsupervised_core.pipeline.commit import publish_run
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store.files import Files
from unsupervised_core.store.prune import prune
from unsupervised_flows.cli import cli


@pytest.fixture
def file(tmp_path):
    return write_vectors(tmp_path / "in.parquet", blobs(60)[0])


def names(store):
    rows = uc.open(store).table("clusters", ["cluster", "name"]).to_pylist()
    return {row["cluster"]: row["name"] for row in rows}


def test_a_name_shows_at_once_and_outlasts_a_refit_and_a_prune(run, file, tmp_path):
    store, first = tmp_path / "store", run(file, clusters=3)

    def check():
        assert names(store) == {0: "Cluster 0", 1: "Mine", 2: "Cluster 2"}
        for source in (
            f"{store}/latest/clusters/*.parquet",
            uc.open(store).status()["tables"]["clusters"],
        ):
            rows = duckdb.read_parquet(source).filter("cluster = 1").select("name, auto_name")
            assert rows.fetchall() == [("Mine", "Cluster 1")]
        assert len(duckdb.read_parquet(f"{store}/latest/items/*.parquet").fetchall()) == 60
        assert (store / "latest/manifest.json").exists()

    made = set_name(first.files, 1, " Mine ")
    assert (made.number, made.run, made.finished) == (2, first.commit.run, first.commit.finished)
    check()
    run(file, clusters=3, refit=True)
    prune(first.files, 1)
    check()
    set_name(first.files, 1, "")
    assert names(store)[1] == "Cluster 1"


@pytest.mark.parametrize("on_s3", [False, True])
def test_names_set_at_once_and_beside_a_commit_all_survive(run, file, tmp_path, bucket, on_s3):
    store = f"{bucket}/store" if on_s3 else str(tmp_path / "store")
    first = run(file, out=store, clusters=3)
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(set_name, first.files, it, f"name {it}") for it in range(3)]
        writes.append(
            pool.submit(
                publish_run, first.files, replace(first.manifest, run="next"), first.commit.run
            )
        )
    assert sorted(it.result().number for it in writes) == [2, 3, 4, 5]
    assert names(store) == {it: f"name {it}" for it in range(3)}
    assert len(first.files.names("work/names")) == 3
    if not on_s3:
        shown = duckdb.read_parquet(f"{store}/latest/clusters/*.parquet").select("cluster, name")
        assert dict(shown.fetchall()) == names(store)


def test_a_name_set_late_in_a_run_is_in_its_commit_and_a_retired_id_is_refused(
    run, file, tmp_path, scheduler
):
    store, first = tmp_path / "store", run(file, clusters=3)

    def naming_before_the_commit(stage, context, state):
        for cluster in range(3) if stage.__name__ == "commit" else ():
            set_name(first.files, cluster, "Late")
        return stage(context, state)

    with Run(uc.Job(inputs=file, out=store, clusters=2, report=False, scheduler=scheduler)) as it:
        it.execute(naming_before_the_commit)
    assert list(names(store).values()) == ["Late", "Late"]
    [retired] = {0, 1, 2} - set(names(store))
    with pytest.raises(uc.InputError, match=f"Cluster {retired} .* has been retired"):
        set_name(first.files, retired, "Gone")
    with pytest.raises(uc.InputError, match="has no cluster 99"):
        set_name(first.files, 99, "Never")


def test_the_command_stores_hostile_text_as_it_is_and_prints_it_inert(run, file, tmp_path):
    run(file)
    hostile = "-\x1b[2J'; drop table x; ../<script>"
    printed = CliRunner().invoke(cli, ["name", str(tmp_path / "store"), "0", hostile], color=True)
    assert printed.output == 'Cluster 0 is now "-\\x1b[2J\'; drop table x; ../<script>".\n'
    assert names(tmp_path / "store")[0] == hostile


def test_a_name_needs_a_store_and_a_sane_length(tmp_path):
    with pytest.raises(uc.InputError, match="holds no committed run"):
        set_name(Files.at(tmp_path), 0, "Early")
    with pytest.raises(uc.InputError, match="1,001 characters"):
        set_name(Files.at(tmp_path), 0, "x" * 1_001)
    assert not list(tmp_path.iterdir())
