import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import duckdb
import fsspec
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests import stores
from tests.samples import blobs, write_vectors
from tests.stores import Night
from unsupervised_core.clustering.names.rename import set_name
from unsupervised_core.errors import ConflictError, StoreError
from unsupervised_core.labels.records import Labels, Work
from unsupervised_core.pipeline.commit import publish_run
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store.commits import commit_work, head
from unsupervised_core.store.files import Files
from unsupervised_core.store.prune import prune
from unsupervised_core.store.workspace import Workspace, check_location
from unsupervised_core.types import StoredFile
from unsupervised_flows.cli import cli


@pytest.fixture
def file(tmp_path):
    return write_vectors(tmp_path / "in.parquet", blobs(60)[0])


@pytest.fixture(params=["local", "s3"])
def out(request, tmp_path, bucket):
    return f"{bucket}/store" if request.param == "s3" else str(tmp_path / "store")


@pytest.fixture
def local(once, scheduler, tmp_path):
    return stores.copy(stores.first_run(once, scheduler), tmp_path / "store")


def test_other_tools_read_every_table_by_its_files_and_through_latest(run, file, tmp_path):
    run(file)
    results = run(file, clusters=3)
    tables = results.status()["tables"]
    counts = {"items": 60, "features": 60, "neighbors": 60, "clusters": 3, "rejects": 0}
    counts |= {"duplicates": 0, "sizes": 5, "changes": len(results.table("changes"))}
    counts |= {"profiles": 0, "trends": 3, "themes": 0}
    assert set(tables) == set(counts)
    for name, files in tables.items():
        latest = tmp_path / "store/latest" / name
        assert len(duckdb.read_parquet(files).fetchall()) == counts[name]
        assert len(duckdb.read_parquet(f"{latest}/*.parquet").fetchall()) == counts[name]
        assert len(pd.read_parquet(latest)) == len(pl.read_parquet(files)) == counts[name]


def test_a_job_on_s3_gives_the_local_tables(run, file, bucket):
    fsspec.filesystem("s3").put_file(str(file), f"{bucket}/in/in.parquet")
    local, remote = run(file), run(f"{bucket}/in", out=f"{bucket}/in/store")
    again = run(f"{bucket}/in", out=f"{bucket}/in/store")

    for name in ("features", "neighbors", "clusters"):
        assert remote.table(name).equals(local.table(name))
    assert again.status()["rows_reused"] == again.dataset("items").count_rows() == 60
    assert again.search(id="v0").equals(local.search(id="v0"))


def test_a_store_can_be_moved_and_keeps_its_earlier_runs(run, file, tmp_path):
    first = run(file).commit.run
    run(file, clusters=3)
    (tmp_path / "store").rename(tmp_path / "moved")
    assert len(uc.open(tmp_path / "moved").table("clusters")) == 3
    assert len(uc.open(tmp_path / "moved", run=first).table("clusters")) == 2
    assert len(uc.open(tmp_path / "moved").search(id="v0")) == 10


def test_of_many_writers_exactly_one_commits(run, file, out):
    results = run(file, out=out)

    def attempt(number):
        try:
            rival = replace(results.manifest, run=f"rival-{number}")
            return publish_run(Files.at(out), rival, base=results.commit.run).run
        except ConflictError:
            return None

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(attempt, range(6)))
    assert (head(results.files).number, head(results.files).run) == (2, winner)


def test_the_slower_of_two_runs_is_told_and_harms_nothing(run, file, out, scheduler):
    with Run(uc.Job(inputs=file, out=out, clusters=3, scheduler=scheduler)) as slow:
        assert slow.plan.previous is None
        winner = run(file, out=out)
        with pytest.raises(ConflictError, match=winner.commit.run):
            slow.execute()
    current = uc.open(out)
    assert current.commit.run == winner.commit.run
    assert all(len(current.table(name)) == 60 for name in ("items", "features", "neighbors"))


def test_a_run_builds_on_a_commit_that_only_added_peoples_work(run, file, tmp_path):
    first = run(file)
    given = (StoredFile("work/labels.parquet", rows=1, size=1),)
    commit_work(first.files, first.commit, Work(labels=Labels(given, given, items="")))

    made = publish_run(first.files, replace(first.manifest, run="next"), base=first.commit.run)
    assert (made.number, made.parent) == (3, 2)
    assert made.tables["labels"][0].path == "work/labels.parquet"


def test_a_lost_commit_is_named_by_whoever_needs_it(local):
    first = head(local).run
    for _ in range(2):
        Night(local).commit()
    Path(local.url("commits/000002.json")).unlink()
    assert len(uc.open(local.root).table("items")) == 30
    for read in (lambda: uc.open(local.root, first), lambda: prune(local, 2)):
        with pytest.raises(StoreError, match=r"000002\.json cannot be read: it is missing"):
            read()

    shutil.rmtree(local.url("commits"))
    for read in (lambda: uc.open(local.root), lambda: Workspace.begin(local)):
        with pytest.raises(StoreError, match=r"000003\.json is missing"):
            read()


def test_a_damaged_segment_that_a_failed_run_left_is_made_again(run, file, tmp_path, scheduler):
    def fail(stage, context, state):
        if stage.__name__ == "cluster":
            raise StoreError
        return stage(context, state)

    job = {"clusters": 2, "report": False, "neighbors": 0, "reduce": "pca", "dims": 2}
    with pytest.raises(StoreError):
        Run(uc.Job(inputs=file, out=tmp_path / "store", scheduler=scheduler, **job)).execute(fail)
    left = {path: path.read_bytes() for path in tmp_path.glob("store/segments/*/*.parquet")}
    codes, content, vectors = sorted(left)
    codes.write_bytes(left[vectors])
    content.write_bytes(left[content][:-1])
    vectors.write_bytes(left[vectors][:999] + b"0000" + left[vectors][1003:])
    assert run(file, **job).status()["rows_embedded"] == 60
    assert {path: path.read_bytes() for path in left} == left


def test_a_newer_format_is_refused(run, file, tmp_path):
    run(file)
    commit = tmp_path / "store/commits/000001.json"
    commit.write_text(json.dumps(json.loads(commit.read_text()) | {"format": 99}))
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        uc.open(tmp_path / "store")


def test_somebodys_own_files_in_the_out_folder_are_left_alone(run, file, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/notes.txt").write_text("mine")
    with pytest.raises(uc.InputError):
        run(file, clusters=61)
    assert [path.name for path in (tmp_path / "store").iterdir()] == ["notes.txt"]

    (tmp_path / "store/notes.txt").unlink()
    Workspace.begin(Files.at(tmp_path / "store")).end(keep_segments=False)
    assert list((tmp_path / "store").iterdir()) == []

    for name in ("scratch", "latest", ".views", "history", "commits"):
        (tmp_path / "store" / name).write_text("mine")
        with pytest.raises(uc.InputError, match=f'"{name}" of its own'):
            run(file)
        (tmp_path / "store" / name).unlink()


def test_a_folder_of_another_case_is_refused_only_where_the_disk_confuses_them(
    tmp_path, monkeypatch
):
    (tmp_path / "Runs").mkdir()
    if not (tmp_path / "runs").exists():
        check_location(Files.at(tmp_path))
        monkeypatch.setattr(Files, "exists", lambda _, path: path.lower() == "runs")
    with pytest.raises(uc.InputError, match='"Runs" of its own'):
        check_location(Files.at(tmp_path))


def test_what_people_save_into_latest_or_in_its_place_stays(local):
    latest = Path(local.url("latest"))
    set_name(local, 0, "First")
    (mine := latest.resolve() / "items/mine.parquet").write_text("mine")
    for number in range(9):
        set_name(local, 0, str(number))
    assert [path.name for path in mine.parents[1].rglob("*")] == ["items", "mine.parquet"]

    latest.unlink()
    latest.write_text("mine")
    Night(local).commit()
    prune(local, 1)
    assert latest.read_text() == mine.read_text() == "mine"


def test_a_run_says_that_latest_is_not_its_link(run, file, local, capsys):
    Path(local.url("latest")).mkdir()
    run(file, neighbors=0)
    assert "latest is not the store's link" in capsys.readouterr().err


@pytest.mark.parametrize("named", [False, True])
def test_a_copy_that_followed_the_links_gets_them_back(local, tmp_path, named):
    old = Night(local).use(1).commit().run
    if named:
        set_name(local, 0, "Mine")
    copy = Files.at(shutil.copytree(local.root, tmp_path / "copy"))
    Path(copy.url("latest/notes.txt")).write_text("mine")
    new = Night(copy).use(2).commit().run
    assert json.loads(Path(copy.url("latest/manifest.json")).read_text())["run"] == new
    prune(copy, 1)
    assert not copy.exists(f"runs/{old}")
    assert copy.read_bytes(f"latest-of-{old}/notes.txt") == b"mine"


def test_a_prune_leaves_no_view_of_a_run_that_is_gone(local):
    set_name(local, 0, "Mine")
    Night(local).commit()
    prune(local, 1)
    assert local.names(".views") == ["000003"]
    assert all(path.exists() for path in Path(local.root).rglob("*"))


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_command_status_names_a_damaged_file(local, flags):
    path = Path(local.url(head(local).tables["features"][0].path))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(StoreError, match=path.name):
        CliRunner().invoke(cli, ["status", local.root, *flags], catch_exceptions=False)


def test_a_failed_run_writes_nothing_into_a_store_of_a_newer_format(run, file, local):
    stores.write_commit(local, {"number": 2, "format": 99})
    before = stores.contents(local.root)
    with pytest.raises(StoreError, match="format 99"):
        run(file)
    assert stores.contents(local.root) == before


def test_only_a_dead_runs_scratch_folder_is_cleared(run, file, tmp_path):
    run(file)
    for name in ("2024-notes", "20240101T000000Z-abcdef"):
        (tmp_path / "store/scratch" / name).mkdir(parents=True)
    run(file)
    assert [path.name for path in (tmp_path / "store/scratch").iterdir()] == ["2024-notes"]


@pytest.mark.parametrize("failure", [StoreError, KeyboardInterrupt])
def test_a_commit_that_arrives_despite_a_failure_finds_its_files(run, file, monkeypatch, failure):
    write, late = Files.write_bytes, []

    def in_flight(files, path, *data, exclusive=False):
        if path.startswith("commits/"):
            late.append((files, path, *data))
            raise failure
        return write(files, path, *data, exclusive=exclusive)

    monkeypatch.setattr(Files, "write_bytes", in_flight)
    with pytest.raises(failure):
        run(file)
    write(*late[0])
    assert len(uc.open(late[0][0].root).search(id="v0")) == 10
