"""Run one step of the labelling loop on a store's current run, and commit its result.

Concurrency is optimistic: if a run or another command commits first, the step is repeated on top
of that commit.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import dask

from unsupervised_core.engine.cluster.on_demand import (
    Workers,
    check_workers_see,
    is_small,
    workers_for,
)
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.errors import ConflictError, StoreError
from unsupervised_core.forgetting.command import finish
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.records import Work
from unsupervised_core.store.commits import Commit, check_base_is_current, commit_work, current
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, no_progress

Result = TypeVar("Result")
Step = Callable[[LabelContext, Work], tuple[Work, Result]]

MAX_RUNS = 5  # If more commit meanwhile, runs are faster than the step, and it would never end.


def transact(
    store: str | os.PathLike[str],
    step: Step[Result],
    progress: Progress = no_progress,
    workers: Workers | None = None,
    *,
    is_light: bool = False,
) -> Result:
    """Commit the work that `step` returns, unless it is unchanged, and return the step's result.

    Unless the user asks for workers, a step runs on threads if it `is_light`, if the store is
    small, or if Dask's configuration names the scheduler "threads".
    """
    files = Files.at(store)
    runs = {run := current(files).run}
    manifest = read_manifest(files, run)
    is_light |= is_small(manifest.counts.items, manifest.features.dims)
    is_light |= dask.config.get("scheduler", None) == "threads"
    with workers_for(workers or Workers(), is_light=is_light) as client:
        while len(runs) <= MAX_RUNS:
            with suppress(ConflictError):
                return _attempt(files, step, client, progress)
            runs.add(current(files).run)
    raise ConflictError(
        f"{MAX_RUNS} runs committed to {files.root} while this command was working, so it saved "
        "nothing. Pause the schedule, and give the command again."
    )


def _attempt(files: Files, step: Step[Result], client: Any, progress: Progress) -> Result:
    finish(files)  # a `forget` that was killed, or that stopped the last attempt
    base, workspace = current(files), Workspace.begin(files)
    committed: bool | None = False
    try:
        with workspace.heartbeat():
            check_workers_see(client, files, workspace.lease_path, workspace.check_alive)
            context = LabelContext(workspace, read_manifest(files, base.run), Executor(progress))
            work, result = step(context, base.section(Work))
            if work != base.section(Work):
                workspace.prepare_commit(base.run)
                committed = None  # A write may arrive although it fails.
                _commit(files, base, work)
                committed = True
        return result
    except ConflictError:
        committed = False
        raise
    except Exception:
        if committed is not None:  # A newer run and its prune may have removed files.
            check_base_is_current(files, base.run)
            workspace.check_alive()
        raise
    finally:
        if committed is not None:
            with suppress(StoreError, OSError):  # Leftovers are harmless, and would hide the error.
                workspace.end_work(committed=committed)


def _commit(files: Files, base: Commit, work: Work) -> None:
    """A step that only predicts counts as earlier than any labels that were given meanwhile.

    Its predictions are then stale. Repeating it would never end while a person keeps labelling.
    """
    while True:
        try:
            commit_work(files, base, work)
            return
        except ConflictError:
            newest, seen = current(files), base.section(Work)
            theirs = newest.section(Work)
            only_predicted = replace(work, predictions=seen.predictions) == seen
            only_labelled = replace(theirs, labels=seen.labels, left_out=seen.left_out) == seen
            if not (newest.run == base.run and only_predicted and only_labelled):
                raise
            base, work = newest, replace(theirs, predictions=work.predictions)
