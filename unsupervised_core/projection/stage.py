"""Start the map. It takes one worker a while, so the next stages go on beside it."""

from dataclasses import dataclass
from typing import ClassVar

from distributed import Client

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import call
from unsupervised_core.projection.tasks import MapSpec, MapTasks, plan_map
from unsupervised_core.types import StoredFile

_PRIORITY = 10  # above that of the later stages' tasks, so that the map starts at once


@dataclass(frozen=True)
class _StoredMap:
    """The one field that this stage needs of the report's record in a manifest."""

    SECTION: ClassVar[str] = "page"
    points: StoredFile


def sketch(context: Context, state: RunState) -> RunState:
    """Start the map's tasks, and return at once. Runs record their time under this name."""
    if context.plan.job.report:
        started = Client.current().persist(list(_plan(context, state)), priority=_PRIORITY)
        context.background["map"] = MapTasks(*started)
    return state


def take_map_tasks(context: Context, state: RunState) -> MapTasks:
    """The tasks that `sketch` started. A retry finds them taken, and gets the same graph afresh."""
    return context.background.pop("map", None) or _plan(context, state)


def _plan(context: Context, state: RunState) -> MapTasks:
    job, last = context.plan.job, context.continued(state.features, "map_dims", "seed")
    stored = last.optional_section(_StoredMap) if last else None
    files, counts, points = context.workspace.files, state.counts, stored.points if stored else None
    if last and points and points.rows < last.counts.items:
        # A sample stays representative for as long as the centroids do.
        has_old_centroids = not set(state.assignments).isdisjoint(last.tables["items"])
        if has_old_centroids and counts.items_changed == counts.items_new:
            return MapTasks(*(call(files.read_table, points, it) for it in (["key"], None)))
    spec = MapSpec(files, state.features, counts.clusters, job.map_dims, job.seed, points)
    return plan_map(spec, state.segments, state.assignments)
