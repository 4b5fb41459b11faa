"""`cluster merge`, `split` and `undo`. Each commits a run that reads no input.

That run lists the last one's segments and index again, moves some items to other clusters, and
takes the stages after `cluster` as any night does. So every table and the report show it at once.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from unsupervised_core.arguments import checked
from unsupervised_core.clustering import reshape
from unsupervised_core.clustering.names.rename import check_live
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.context import Context, Plan, RunState, Stage
from unsupervised_core.engine.cluster.on_demand import (
    Workers,
    check_workers_see,
    is_small,
    workers_for,
)
from unsupervised_core.errors import ConflictError, InputError, StoreError
from unsupervised_core.forgetting.command import finish
from unsupervised_core.job import Job
from unsupervised_core.limits import MAX_CLUSTERS
from unsupervised_core.pipeline.commit import commit
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.stages import STAGES
from unsupervised_core.pipeline.unchanged import carried_state
from unsupervised_core.projection.stage import sketch
from unsupervised_core.sources import Dataset
from unsupervised_core.store import leases
from unsupervised_core.store.commits import current
from unsupervised_core.store.erasure import sweep
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Reshaped:
    """What a merge, a split or an undo has done."""

    edit: Literal["merge", "split"]
    undone: bool
    before: tuple[int, ...]
    """The ids of the clusters whose items have moved."""
    clusters: Sequence[Mapping[str, Any]]
    """The `cluster`, `size` and `name` of those that hold them now."""
    run: str
    """The run that was committed."""


@checked
def merge_clusters(
    store: str | os.PathLike[str],
    clusters: Sequence[int],
    *,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Reshaped:
    """Make one cluster of several, at once and for good.

    Its members stay in it on later nights, even through `--refit`, and new items may join it. This
    commits a run that reads no input, and is refused while another run is working.

    Args:
        store: The store's folder or URL.
        clusters: Two or more ids. The first lasts, with any name that a person gave it.
        workers: As in a job. A small store needs none.
        memory_limit: As in a job.
        scheduler: As in a job.
        client: As in `run`.
        progress: Called as `progress(step, done, total, unit)` while a long step runs.
    """
    if len(ids := tuple(dict.fromkeys(map(int, clusters)))) < 2:
        raise InputError("A merge needs two different clusters or more.")
    stage = partial(reshape.merge, ids=ids)
    chosen = Workers(workers, memory_limit, scheduler, client)
    return _commit(Files.at(store), stage, ids, progress, chosen)


@checked
def split_cluster(
    store: str | os.PathLike[str],
    cluster: int,
    into: int = 2,
    *,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Reshaped:
    """Divide a cluster by k-means, at once and for good. All else is as for `merge_clusters`.

    Args:
        store: The store's folder or URL.
        cluster: Its id, which the largest part keeps.
        into: The number of parts.
        workers: As in a job. A small store needs none.
        memory_limit: As in a job.
        scheduler: As in a job.
        client: As in `run`.
        progress: Called as `progress(step, done, total, unit)` while a long step runs.
    """
    if not 2 <= into <= MAX_CLUSTERS:
        raise InputError(f"--into cannot be {into}. It should be from 2 to {MAX_CLUSTERS:,}.")
    stage = partial(reshape.split, cluster=int(cluster), into=int(into))
    chosen = Workers(workers, memory_limit, scheduler, client)
    return _commit(Files.at(store), stage, (cluster,), progress, chosen)


@checked
def undo_reshape(
    store: str | os.PathLike[str],
    *,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Reshaped:
    """Undo the last merge or split that still holds. The items get their earlier ids back.

    Args:
        store: The store's folder or URL.
        workers: As in a job. A small store needs none.
        memory_limit: As in a job.
        scheduler: As in a job.
        client: As in `run`.
        progress: Called as `progress(step, done, total, unit)` while a long step runs.
    """
    chosen = Workers(workers, memory_limit, scheduler, client)
    return _commit(Files.at(store), reshape.undo, (), progress, chosen)


class _LastJobsPlan(Plan):
    """It records the last run's job as it stands, so that the next night sees no new setting."""

    @property
    def recorded_job(self) -> Mapping[str, Any]:
        assert self.previous
        return {**self.previous.job, "refit": False}


def _commit(
    files: Files,
    edit_clusters: Callable[..., RunState],
    named: tuple[int, ...],
    progress: Progress,
    workers: Workers,
) -> Reshaped:
    """An undo has no `named` clusters."""
    finish(files)  # a `forget` that was killed
    head = current(files)
    last = read_manifest(files, head.run)
    if "themes" not in last.tables:
        raise InputError(f"An earlier version wrote {files.root}. Run its job once, and try again.")
    for cluster in named:
        check_live(files, head, cluster)
    edits = last.section(Clustering).edits
    if not (named or edits):
        raise InputError(f"{files.root} has no merge or split to undo.")
    job = Job.model_construct(**{**last.job, "out": files.root, "refit": False})
    plan = _LastJobsPlan(job, Dataset((), None), last.features, last, head)
    light = is_small(last.counts.items, last.features.dims)

    workspace = Workspace.begin(files)
    try:
        with workspace.heartbeat():
            _check_alone(workspace)
            with workers_for(workers, is_light=light) as client:
                check_workers_see(client, files, workspace.lease_path, workspace.check_alive)
                _run_stages(Context(plan, workspace, progress), edit_clusters)
    finally:
        with suppress(StoreError, OSError):  # Leftovers are harmless.
            workspace.end(keep_segments=False)
            if workspace.is_stopped():
                sweep(files)

    results = Results(files, workspace.run)
    edit = (results.manifest.section(Clustering).edits if named else edits)[-1]
    before, after = (edit.before, edit.after) if named else (edit.after, edit.before)
    rows = results.table("clusters", ["cluster", "size", "name"]).to_pylist()
    shown = [it for it in rows if it["cluster"] in after]
    return Reshaped(edit.kind, not named, before, shown, workspace.run)


def _run_stages(context: Context, edit_clusters: Stage) -> None:
    last = context.plan.previous
    assert last
    items, seconds = last.tables["items"], {}
    state = carried_state(context)
    state = replace(state, tables=last.tables, provenance=items, unchanged=(True,) * len(items))
    later = {it.__name__: it for it in STAGES[STAGES.index(sketch) + 1 :]}
    for name, stage in {"cluster": edit_clusters, **later}.items():
        if stage is commit:
            _check_alone(context.workspace)
        began = time.perf_counter()
        state = stage(context, state)
        seconds[name] = round(time.perf_counter() - began, 3)
        state = replace(state, seconds=dict(seconds))


def _check_alone(workspace: Workspace) -> None:
    """Of two runs only the first can commit, and a night must not be the one that loses."""
    if leases.live_writers(workspace.files, workspace.base) - {workspace.run}:
        raise ConflictError(
            f"A run or another command is writing to {workspace.files.root}, so nothing was "
            "changed. Give the command again once it has finished."
        )
