import errno
import itertools
import json
import os
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import stores
from tests.stores import Night, bulk, contents, listed
from unsupervised_core.clustering.names.rename import set_name
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.errors import ConflictError, InputError, StoreError
from unsupervised_core.sizes import SIZES
from unsupervised_core.store import garbage, leases
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import history, open_manifest, record_failure
from unsupervised_core.store.prune import prune
from unsupervised_flows.cli import cli

HOUR = 3600


@pytest.fixture(scope="module")
def first_run(once, scheduler):
    return stores.first_run(once, scheduler)


@pytest.fixture
def local(first_run, tmp_path):
    return stores.copy(first_run, tmp_path / "store")


@pytest.fixture
def files(first_run, place):
    return stores.copy(first_run, f"{place}/store")


def pass_time(files, seconds):
    for path in Path(files.root).rglob("*"):
        then = path.lstat().st_mtime - seconds
        os.utime(path, (then, then), follow_symlinks=False)


@contextmanager
def between_requests(act):
    """Call `act` with a count before each request to the store, but for its own."""
    count, busy = itertools.count(), []

    def watched(request):
        def method(*arguments, **options):
            if not busy:
                busy.append(True)
                act(next(count))
                busy.clear()
            return request(*arguments, **options)

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name in ("exists", "names", "walk", "unlink", "read_bytes", "write_bytes"):
            patch.setattr(Files, name, watched(getattr(Files, name)))
        yield


def test_exactly_what_the_kept_runs_list_stays_and_peoples_files_too(files):
    old, kept, newest = (Night(files).use(n).use(9).commit().run for n in range(3))
    theirs = {"notes.txt", "work/labels.parquet", "runs/mine/a.parquet", "scratch/mine.json"}
    theirs |= {f"runs/{old}/notes.txt", "segments/mine.parquet", "history/mine.json"}
    for folder in (f"runs/{old}", f"runs/{old}/own", f"segments/{old}", f"segments/{0:024x}"):
        theirs |= {f"{folder}/mine.{end}" for end in ("parquet", "json", "html", "safetensors")}
    for path in theirs:
        files.write_bytes(path, b"mine")
    before = contents(files.root)
    sizes = {path: len(files.read_bytes(path)) for path in before}

    foreseen = prune(files, 2, dry_run=True)
    assert contents(files.root) == before
    pruned = prune(files, 2)

    after = contents(files.root)
    assert bulk(files.root) - theirs == listed(files.root, kept) | listed(files.root, newest)
    assert after >= theirs | {path for path in before if path.startswith("commits/")}
    assert pruned == foreseen
    assert (pruned.kept, pruned.runs[0], len(pruned.runs)) == ((newest, kept), old, 2)
    assert pruned.size == sum(sizes[path] for path in before - after)
    assert prune(files, 5).files == 0
    with pytest.raises(InputError, match=f"Run {old} .* was pruned"):
        open_manifest(files, old)


def test_a_file_is_kept_wherever_a_manifest_lists_it(local):
    old = Night(local).commit()
    Night(local).commit(replace(old.last.section(Clustering), centroids=old.own))
    assert old.run in prune(local, 1).runs
    assert local.exists(old.own.path)


def test_commits_that_only_add_peoples_work_are_not_runs(local):
    old = Night(local).commit()
    kept = Night(local).commit()
    commit = json.loads(local.read_bytes("commits/000003.json"))
    for number in (4, 5):
        tables = {"x": [vars(old.own)]} if number == 4 else {}
        stores.write_commit(local, commit | {"number": number, "tables": tables})
    assert prune(local, 2, dry_run=True).kept == (kept.run, old.run)
    prune(local, 1)
    assert local.exists(old.own.path)


def test_latest_keeps_working_even_if_it_lags(local):
    lagging = Night(local).use(1).commit()
    latest = Path(local.root, "latest")
    target = latest.readlink()
    for _ in range(2):
        Night(local).use(2).commit()
    latest.unlink()
    latest.symlink_to(target)
    for _ in range(2):
        assert lagging.run in prune(local, 1).kept
    assert pq.read_table(latest / "used/00000.parquet").equals(stores.ROW)

    Night(local).use(3).commit()
    set_name(local, 0, "Mine")
    prune(local, 1)
    assert "Mine" in pq.read_table(latest / "clusters")["name"].to_pylist()
    assert all(path.exists() for path in Path(local.root).rglob("*"))
    assert all(any(it.iterdir()) for it in Path(local.root).rglob("*") if it.is_dir())


@pytest.mark.parametrize("damage", [b"{", b'{"format": 1}', None])
@pytest.mark.parametrize("back", [1, 2])
def test_a_damaged_manifest_stops_it_before_it_removes_anything(local, damage, back):
    runs = [Night(local).use(n).commit().run for n in range(3)]
    path = f"runs/{runs[-back]}/manifest.json"
    local.write_bytes(path, damage) if damage else local.unlink(path)
    before = contents(local.root)
    with pytest.raises(StoreError, match=path):
        prune(local, 2)
    assert contents(local.root) == before


def test_a_killed_runs_files_go_in_time_and_its_segments_last(local):
    Night(local).use(1).commit()
    prune(local, 1)
    whole = bulk(local.root)
    pass_time(local, HOUR)
    killed = Night(local).use(2)
    assert (prune(local, 1).files, prune(local, 1).at_work) == (0, (killed.run,))

    pass_time(local, HOUR)
    prune(local, 1)
    assert bulk(local.root) == whole | {killed.used[0].path}
    pass_time(local, 7 * 24 * HOUR)
    prune(local, 1)
    assert bulk(local.root) == whole


def test_a_killed_runs_files_go_at_once_after_the_next_commit(files):
    killed = Night(files).use(1)
    newest = Night(files).use(2).commit()
    prune(files, 1)
    assert bulk(files.root) == listed(files.root, newest.run)
    with pytest.raises(ConflictError, match=newest.run):
        killed.commit()


def test_a_run_of_many_days_is_not_harmed(local, set_sizes):
    set_sizes(lease_renewal_seconds=0.001)
    Night(local).use(1).commit()
    Night(local).use(2).commit()
    slow = Night(local).use(1).use(3)
    pass_time(local, 30 * 24 * HOUR)
    with slow.workspace.heartbeat():
        while not local.exists(slow.workspace.scratch_path(leases.HEARTBEAT)):
            time.sleep(0.001)
    pruned = prune(local, 1)
    assert (len(pruned.runs), pruned.at_work) == (2, (slow.run,))
    assert pruned.waiting
    assert local.exists(slow.workspace.scratch_path("batch.parquet"))
    assert listed(local.root, slow.commit().run) <= contents(local.root)


def test_a_run_that_was_taken_for_dead_cannot_commit(files):
    base, sleeper = head(files), Night(files).use(1)
    with SIZES.override(lease_expiry_seconds=-HOUR):
        prune(files, 1)
    with pytest.raises(StoreError, match="no sign of life"):
        sleeper.commit()
    assert head(files) == base


def test_a_commit_in_flight_is_waited_for_long_after_its_run_has_ended(local):
    night = Night(local).use(1)
    night.workspace.prepare_commit(night.last.run)
    local.write_bytes(night.workspace.run_path("manifest.json"), b"{}")
    night.workspace.end(keep_segments=True)
    pass_time(local, 24 * HOUR)
    assert prune(local, 1).files == 0
    pass_time(local, 7 * 24 * HOUR)
    prune(local, 1)
    assert not any(night.run in path for path in contents(local.root))


@contextmanager
def just_before(request, part, act):
    """Call `act` before the first such request for a path that has this part."""
    real, pending = getattr(Files, request), [act]

    def method(files, path, *arguments, **options):
        if part in path and pending:
            pending.pop()()
        return real(files, path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Files, request, method)
        yield
    assert not pending


@pytest.mark.parametrize("ends_first", [False, True])
@pytest.mark.parametrize("moment", [("write_bytes", "/prune-"), ("unlink", f"{1:024x}")])
def test_a_run_that_begins_during_a_prune_keeps_the_segment_that_it_wants(
    local, moment, ends_first
):
    Night(local).use(1).commit()
    Night(local).use(2).commit()
    late = []

    def begin():
        late.append(Night(local).use(1))
        if ends_first:
            late[0].commit()

    with just_before(*moment, begin):
        prune(local, 1)
    if not ends_first:
        late[0].commit()
    assert listed(local.root, late[0].run) <= contents(local.root)


def test_a_run_that_wakes_to_commit_during_a_prune_keeps_its_files(local):
    sleeper = Night(local).use(1)
    pass_time(local, HOUR)
    with just_before(
        "unlink", leases.STARTED, lambda: sleeper.workspace.prepare_commit(sleeper.last.run)
    ):
        assert prune(local, 1).at_work == (sleeper.run,)
    assert local.exists(sleeper.own.path)


def test_a_prune_that_another_overtakes_still_spares_the_current_run(local):
    base = Night(local).use(1).commit()

    def overtake():
        Night(local).use(1).commit()
        prune(local, 1)

    with just_before("read_bytes", f"{base.run}/manifest.json", overtake):
        prune(local, 1)
    assert listed(local.root, head(local).run) <= contents(local.root)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.booleans())
def test_no_interleaving_with_a_run_and_its_own_prune_loses_a_file(
    first_run, tmp_path_factory, gaps, asleep
):
    files = stores.copy(first_run, tmp_path_factory.mktemp("store"))
    Night(files).use(1).commit()
    Night(files).use(2).commit()

    def rival():
        night = Night(files)
        if asleep:
            pass_time(files, HOUR)
        yield
        night.use(1).use(3)
        yield
        with suppress(StoreError if asleep else ()):
            night.commit()
        yield
        prune(files, 1)

    steps, moments = rival(), list(itertools.accumulate(gaps))
    with between_requests(lambda now: [next(steps, None) for at in moments if at == now]):
        prune(files, 1)
    list(steps)
    assert listed(files.root, head(files).run) <= contents(files.root)


def test_it_can_be_killed_at_any_moment_and_the_next_one_finishes(first_run, tmp_path):
    source = stores.copy(first_run, tmp_path / "source")
    runs = [Night(source).use(n).commit().run for n in range(2)]
    for moment in itertools.count():
        files = Files.at(shutil.copytree(source.root, tmp_path / str(moment), symlinks=True))

        def kill(now, moment=moment):
            if now == moment:
                raise SystemExit

        with suppress(SystemExit), between_requests(kill):
            prune(files, 1)
            break
        for run in runs:
            with suppress(InputError):  # pruned, or else whole
                open_manifest(files, run)
                assert listed(files.root, run) <= contents(files.root)
        pass_time(files, garbage.GRACE_SECONDS + 1)
        prune(files, 1)
        assert bulk(files.root) == listed(files.root, runs[-1])
    assert moment > 20


def test_it_frees_a_disk_that_has_no_room_for_a_single_byte(local, monkeypatch):
    old, newest = (Night(local).use(n).commit() for n in range(2))
    replace_file = os.replace

    def unless_full(*paths):
        if Path(local.url(old.own.path)).exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        replace_file(*paths)

    monkeypatch.setattr(os, "replace", unless_full)
    prune(local, 1)
    assert bulk(local.root) == listed(local.root, newest.run)
    assert [(it.pruned, it.items) for it in history(local)] == [(False, 30), (True, 30), (True, 30)]


def test_failures_are_pruned_with_the_runs_of_their_time(local):
    record_failure(local, StoreError("long ago"), datetime(2001, 1, 1, tzinfo=UTC))
    record_failure(local, StoreError("since"), datetime(2999, 1, 1, tzinfo=UTC))
    prune(local, 1)
    assert [it.message for it in history(local) if it.status == "failed"] == ["since"]


def test_the_command_says_what_it_freed_and_refuses_what_is_no_store(local, tmp_path):
    def command(*arguments):
        return CliRunner().invoke(cli, ["prune", *map(str, arguments)], catch_exceptions=False)

    Night(local).use(1).commit()
    assert command(local.root, "--keep", 1, "--dry-run").output.startswith("Would free")
    assert json.loads(command(local.root, "--keep", 1, "--dry-run", "--json").output)["size"] > 0
    assert "Runs: 1 kept, 1 pruned" in command(local.root, "--keep", 1).output
    assert command(local.root, "--keep", 1).output.startswith("Nothing to free")
    with pytest.raises(InputError, match="--keep cannot be 0"):
        command(local.root, "--keep", 0)
    with pytest.raises(InputError, match="is not a store"):
        command(tmp_path, "--keep", 1)
