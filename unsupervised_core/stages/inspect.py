"""Find duplicates and outliers, and write the table `items`."""

from dataclasses import replace

from unsupervised_core.blocks.tasks import call
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.tasks import compute
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile


def inspect(context: Context, draft: Draft) -> Draft:
    writes = [call(_write, context.space, it, at) for at, it in enumerate(draft.assigned)]
    items = compute(writes, [it.rows for it in draft.assigned], context.progress, "Inspecting")
    return replace(draft, tables={**draft.tables, "items": tuple(items)})


def _write(space: Workspace, assigned: StoredFile, number: int) -> StoredFile:
    rows = space.files.read_table(assigned)
    return space.files.write_table(space.own(f"items/{number:05d}.parquet"), rows)
