"""`forget` beside a kill, and beside other writers."""

import os
import shutil
from itertools import cycle

import pytest

import unsupervised_core as uc
from tests.forgetting import story
from tests.forgetting.evidence import check_run, holders, less, runs_of, standing, values
from tests.forgetting.story import ID, LAST_NIGHT, WORDS
from tests.labelled import give
from unsupervised_core.errors import ConflictError
from unsupervised_core.forgetting import command
from unsupervised_core.labels import transaction
from unsupervised_core.pipeline import commit
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store.files import Files
from unsupervised_core.store.prune import prune

STRIDE = int(os.environ.get("UNSUPERVISED_TEST_STRIDE", "90"))  # 1 tries every moment


def moments(store, folder, monkeypatch):
    """Forget, and copy the store as a kill would have left it: at times, and after each commit."""
    copies, calls = [], []

    def watched(change):
        def call(*arguments, **options):
            change(*arguments, **options)
            calls.append(change)
            is_commit = change is link and "/commits/" in str(arguments[1])
            if is_commit or len(calls) % STRIDE == 0:
                copies.append(shutil.copytree(store, folder / f"{len(calls)}/store", symlinks=True))

        return call

    link = os.link
    with monkeypatch.context() as patch:
        for name in ("link", "replace", "unlink", "remove"):
            patch.setattr(os, name, watched(getattr(os, name)))
        uc.forget(store, ID)
    return copies


def test_after_a_kill_the_store_opens_and_any_writer_finishes(store, night, tmp_path, monkeypatch):
    before = standing(store)
    finishers = cycle(
        [
            lambda copy: night(LAST_NIGHT, out=copy, report=False),
            lambda copy: uc.forget(copy, ID),
            lambda copy: uc.split(copy),
        ]
    )
    copies = moments(store, tmp_path, monkeypatch)
    assert len(copies) > 4

    for copy, finisher in zip(copies, finishers, strict=False):
        assert standing(copy) in (before, less(before, ID))
        check_run(uc.open(copy), tmp_path)
        if uc.open(copy).commit.forgotten is None:  # It was killed before it began.
            continue
        finisher(copy)
        assert holders(WORDS, copy) == []
        assert standing(copy).items() >= less(before, ID).items()


@pytest.mark.parametrize("stage", ["match", "cluster", "publish"])
def test_a_run_at_work_is_stopped_and_leaves_nothing(store, scheduler, stage, monkeypatch):
    before, publish = standing(store), commit.publish

    def call_stage(step, context, state):
        if step.__name__ == stage:
            uc.forget(store, ID)
        return step(context, state)

    def late(*arguments):
        uc.forget(store, ID)
        return publish(*arguments)

    monkeypatch.setattr(commit, "publish", late)
    job = story.job(store.parent, scheduler, {**LAST_NIGHT, ID: story.FIRST}, report=False)
    with pytest.raises(ConflictError, match="forget"), Run(job) as run:
        run.execute(call_stage)

    assert holders(WORDS, store) == []
    assert standing(store) == less(before, ID)


def test_segments_that_a_stopped_run_writes_afterwards_go_too(store, scheduler, tmp_path):
    """The run has read the item before the erasure, and stores it after."""

    def call_stage(step, context, state):
        state = step(context, state)
        if step.__name__ == "features":
            shutil.copytree(store / "segments", tmp_path / "written")
            new = [it for it in state.segments if it not in context.plan.previous.segments]
            uc.forget(store, ID)
            for file in (new[0].content, new[0].encoded):
                shutil.copy(tmp_path / file.path.replace("segments", "written"), store / file.path)
        return state

    job = story.job(tmp_path, scheduler, {**LAST_NIGHT, ID: story.FIRST}, report=False)
    with pytest.raises(ConflictError, match="forget"), Run(job) as run:
        run.execute(call_stage)

    assert holders(WORDS, store) == []


def test_an_import_at_work_starts_again_and_loses_no_other_label(store, monkeypatch):
    commit_work = transaction.commit_work

    def late(*arguments):
        uc.forget(store, ID)
        return commit_work(*arguments)

    monkeypatch.setattr(transaction, "commit_work", late)

    give(store, {f"t{n}": "late" for n in range(20, 40)} | {ID: "late"})

    assert values(uc.open(store), "labels", "label")["t30"] == "late"
    assert holders(WORDS, store) == []


@pytest.mark.parametrize("rival", ["name", "prune", "forget"])
def test_a_writer_that_gets_in_between_loses_nothing(store, rival, tmp_path, monkeypatch):
    try_commit, runs = command.try_commit, runs_of(store)
    rivals = {
        "name": lambda: uc.open(store).name(1, "Second"),
        "prune": lambda: prune(Files.at(store), keep=1),
        "forget": lambda: uc.forget(store, "t1"),
    }

    def late(files, edited):
        if edited.forgotten.journal and rival in rivals:
            rivals.pop(rival)()
        return try_commit(files, edited)

    monkeypatch.setattr(command, "try_commit", late)

    uc.forget(store, ID)

    results = uc.open(store)
    assert holders(WORDS, store) == []
    assert ("Second" in results.table("clusters")["name"].to_pylist()) == (rival == "name")
    assert runs_of(store) == (runs[:1] if rival == "prune" else runs)
    assert ("t1" in values(results, "items", "key")) == (rival != "forget")
    check_run(results, tmp_path)
