"""The stage `profiles`: write the table of that name.

A large store keeps the last run's table while it keeps its centroids, unless a cluster surges.
"""

from dataclasses import replace

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.profiles.tables import SCHEMA
from unsupervised_core.profiles.tasks import profile
from unsupervised_core.sizes import SIZES
from unsupervised_core.trends.records import Trends
from unsupervised_core.types import StoredFile


def profiles(context: Context, state: RunState) -> RunState:
    files, columns = context.workspace.files, state.features.layout.profiled
    path = context.workspace.shared_path("profiles/00000.parquet")
    if not columns:
        file = files.write_table(path, SCHEMA.empty_table())
    elif kept := _still_valid(context, state):
        [file] = kept
    else:
        clusters = files.read_table(state.tables["clusters"][0], ["cluster", "size"])
        table = profile(files, columns, clusters, state.segments, state.assignments)
        [file] = Executor().compute([call(files.write_table, path, table)])
    return replace(state, tables={**state.tables, "profiles": (file,)})


def _still_valid(context: Context, state: RunState) -> tuple[StoredFile, ...]:
    last, columns = context.plan.previous, state.features.layout.profiled
    if not last or last.features.layout.profiled != columns or state.section(Trends).surges:
        return ()
    is_large = state.counts.items * len(columns) > SIZES.nightly_profile_cells
    keeps_clusters = not set(last.tables["items"]).isdisjoint(state.assignments)
    return last.tables.get("profiles", ()) if is_large and keeps_clusters else ()
