"""The stage `report`: write the table `map`, the rows that the report shows, and the report."""

import time
from dataclasses import replace

from unsupervised_core.context import Context, RunState, build_manifest
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.projection.stage import take_map_tasks
from unsupervised_core.projection.tasks import AXES
from unsupervised_core.report.records import Page
from unsupervised_core.report.render import write_page
from unsupervised_core.report.tables import ReportTables
from unsupervised_core.report.tasks import gather_tables
from unsupervised_core.store.commits import head
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile


def report(context: Context, state: RunState) -> RunState:
    if not context.plan.job.report:
        return state
    began, files, last = time.perf_counter(), context.workspace.files, context.plan.previous
    manifest, executor = build_manifest(context, state), Executor(context.progress)
    # The newest commit has the cluster names that people have given since the last run.
    newest = last and head(files)
    tables, slow = gather_tables(
        files,
        manifest,
        take_map_tasks(context, state),
        first_new_key=last.next_key if last else 0,
        last_clusters=newest.tables["clusters"] if newest else (),
        last=last,
    )
    # The slow tasks are listed only to report their progress, so they return no rows.
    tasks = [call(_write, context.workspace, tables), *(call(len, task) for task in slow)]
    page, map_file = executor.compute(tasks, "Drawing the map", unit="parts")[0]
    seconds = {**state.seconds, "report": time.perf_counter() - began}
    manifest = replace(manifest, seconds=seconds).with_sections(page)
    [manifest] = executor.compute([call(write_page, files, manifest)])
    state = replace(state, tables={**state.tables, "map": (map_file,)})
    return state.with_sections(manifest.section(Page))


def _write(workspace: Workspace, tables: ReportTables) -> tuple[Page, StoredFile]:
    points = tables.points
    table = points.select(["id", *(axis for axis in AXES if axis in points.column_names), "key"])
    return (
        tables.write(workspace.files, workspace.run_path("report")),
        workspace.files.write_table(workspace.run_path("map/00000.parquet"), table),
    )
