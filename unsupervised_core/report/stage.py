"""Write the table `map` and the report."""

import time
from dataclasses import replace

from unsupervised_core.context import Context, Draft
from unsupervised_core.draft_manifest import manifest_of
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.projection.stage import AXES
from unsupervised_core.report.material import Material
from unsupervised_core.report.publishing import write_page
from unsupervised_core.report.tasks import Earlier, gather
from unsupervised_core.store.commits import head
from unsupervised_core.store.page import Page
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile


def report(context: Context, draft: Draft) -> Draft:
    space = context.space
    if not context.plan.job.report:
        return draft
    began, manifest = time.perf_counter(), manifest_of(context, draft)
    material, slow = gather(space.files, manifest, draft.sketch, _earlier(context))
    tasks = [call(_write, space, material), *(call(len, task) for task in slow)]
    page, table = compute(tasks, [1] * len(tasks), context.progress, "Drawing the map", "parts")[0]
    seconds = {**draft.seconds, "report": time.perf_counter() - began}
    manifest = call(
        write_page, space.files, replace(manifest, page=page, seconds=seconds)
    ).compute()
    return replace(draft, sketch=None, page=manifest.page, tables={**draft.tables, "map": (table,)})


def _earlier(context: Context) -> Earlier:
    last = context.plan.previous
    newest = head(context.space.files)  # It has the names that people gave since the last run.
    if not (last and newest):
        return Earlier()
    thumbnails = last.page.thumbnails if last.page else None
    return Earlier(last.next_key, newest.tables["clusters"], thumbnails)


def _write(space: Workspace, material: Material) -> tuple[Page, StoredFile]:
    points = material.points
    table = points.select(["id", *(axis for axis in AXES if axis in points.column_names), "key"])
    return (
        material.write(space.files, space.own("report")),
        space.files.write_table(space.own("map/00000.parquet"), table),
    )
