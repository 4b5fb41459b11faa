"""Take erased items out of a run's table `trends`."""

import pyarrow as pa

from unsupervised_core.engine.tasks import Executor
from unsupervised_core.store.eraser import Eraser
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.trends.records import Trends
from unsupervised_core.trends.tables import add_counts, counts_of, tabulate
from unsupervised_core.trends.tasks import Counting, assigned
from unsupervised_core.types import Integers


def erase_from_trends(eraser: Eraser, old: Manifest, new: Manifest, ids: Integers) -> None:
    """`new` lists the rewritten segments and items, and `ids` the clusters that remain."""
    record, column = old.section(Trends), old.features.layout.time_column
    before, after = (assigned(it.segments, it.tables["items"]) for it in (old, new))

    def edit(table: pa.Table) -> pa.Table:
        settings = column, record.nights, old.next_key, len(ids)
        gone = Counting(eraser.before, *settings).count(before - after, sign=-1)
        kept = Counting(eraser.after, *settings).count(after - before)
        counts = add_counts(counts_of(table), *Executor(scheduler="sync").compute([gone, kept]))
        return tabulate(counts, record.unit, ids)[0]

    for file in old.tables.get("trends", ()):
        eraser.rewrite(file, edit)
