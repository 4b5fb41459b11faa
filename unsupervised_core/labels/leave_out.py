"""`uc.leave_out`: mark items that no training table shall hold."""

import os
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import find_items, is_among
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.transaction import transact
from unsupervised_core.sources.columns.cells import listed


@checked
def leave_out(
    store: str | os.PathLike[str], ids: str | Sequence[str], *, restore: bool = False
) -> int:
    """Keep items out of every training table, and return how many are marked now.

    They stay in the store, with their clusters and labels, but `pick` passes them over. The table
    `left_out` lists them.

    Args:
        store: The store's folder or URL.
        ids: One id or several.
        restore: Take the mark away instead.
    """
    wanted = pc.unique(pa.array([ids] if isinstance(ids, str) else map(str, ids), pa.string()))

    def step(context: LabelContext, work: Work) -> tuple[Work, int]:
        files, layout = context.files, context.manifest.features.layout
        items = find_items(files, context.manifest, "id", wanted).select(["id", "key"])
        if unknown := set(wanted.to_pylist()) - set(items["id"].to_pylist()):
            raise InputError(
                f"No item has the id {listed(sorted(unknown))}, so nothing was changed. Take the "
                "ids from the table `items`."
            )
        before = files.read_table(work.left_out) if work.left_out else items.slice(0, 0)
        others = before.filter(~is_among(before, items, layout))
        marked = (others if restore else pa.concat_tables([others, items])).sort_by("key")
        if not marked.equals(before):
            path = f"{context.workspace.new_work_folder('left_out')}/00000.parquet"
            work = replace(work, left_out=files.write_table(path, marked))
        return work, len(marked)

    return transact(store, step, is_light=True)
