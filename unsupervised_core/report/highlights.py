"""Top-k reductions that pick the rows of `items`, `duplicates` and `rejects` that a report shows.

Each task reduces a few files to their top rows, and a tree reduction merges those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, tree_reduce
from unsupervised_core.report import tables
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

_TASK_FILES, _TASK_ROWS = 64, 1_000_000  # Small files are read together.
# A count that is low in each file may be high over all of them, so a partial result keeps this
# many times as many groups as the report shows.
_OVERSAMPLING = 10


def outliers_and_novel(files: Files, items: Sequence[StoredFile], first_new_key: int) -> Delayed:
    """The `key` of the strongest outliers, and of the new items farthest from their centroids."""

    def top(*parts: pa.Table) -> pa.Table:
        rows = pa.concat_tables(parts)
        scored, new = rows["outlier_score"].is_valid(), pc.field("key") >= first_new_key
        both = [
            _largest(rows.filter(scored), "outlier_score", tables.MAX_OUTLIERS),
            _largest(rows.filter(new), "distance", tables.MAX_NOVEL),
        ]
        return pa.concat_tables(both).group_by(rows.column_names, use_threads=False).aggregate([])

    return tree_reduce(top, _map_files(top, files, items, ["key", "distance", "outlier_score"]))


def defective(files: Files, items: Sequence[StoredFile]) -> Delayed:
    """The `key` of the newest items with each `defect`."""

    def newest(*parts: pa.Table) -> pa.Table:
        sql = "from rows qualify row_number() over (partition by defect order by key desc) <= $most"
        return query(sql, {"most": tables.MAX_DEFECTIVE}, rows=pa.concat_tables(parts))

    def flattened(rows: pa.Table) -> pa.Table:
        return newest(query("select key, unnest(defects) as defect from rows", rows=rows))

    return tree_reduce(newest, _map_files(flattened, files, items, ["key", "defects"]))


def duplicates(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first members of the largest duplicate groups, each with its group's `size`."""
    # Near copies come before exact ones, as those are what a person wants to check.
    order = "kind != 'kept', distance desc, key"
    top = _TopGroups("duplicate_group", "size", order, tables.MAX_GROUPS, tables.MAX_GROUP_MEMBERS)
    return top.of(files, table, ["duplicate_group", "key", "kind", "distance"])


def rejects(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first rejects for each of the commonest reasons, with the reason's count as `rows`."""
    top = _TopGroups("reason", "rows", "source, row", tables.MAX_REASONS, tables.MAX_REASON_ROWS)
    return top.of(files, table, ["reason", "source", "row", "id"])


@dataclass(frozen=True)
class _TopGroups:
    """Finds the first rows of a table's largest groups. A group's rows may lie in any file.

    One pass estimates which groups are the largest, and a second counts those exactly.
    """

    group: str  # the column to group by
    count: str  # the column to add, with the size of each row's group
    order: str  # of the rows within a group, in SQL
    max_groups: int
    max_rows: int  # of each group

    def of(self, files: Files, table: Sequence[StoredFile], columns: list[str]) -> Delayed:
        largest = tree_reduce(self._add_counts, _map_files(self._count, files, table, [self.group]))
        return tree_reduce(
            self._first_rows, _map_files(self._select, files, table, columns, largest)
        )

    def _count(self, rows: pa.Table) -> pa.Table:
        return self._add_counts(rows.append_column("n", pa.repeat(1, len(rows))))

    def _add_counts(self, *parts: pa.Table) -> pa.Table:
        sums = pa.concat_tables(parts).group_by(self.group, use_threads=False)
        counts = sums.aggregate([("n", "sum")]).rename_columns({"n_sum": "n"})
        order = [("n", "descending"), (self.group, "ascending")]
        return counts.sort_by(order).slice(0, _OVERSAMPLING * self.max_groups)

    def _select(self, rows: pa.Table, largest: pa.Table) -> pa.Table:
        shown = largest[self.group].slice(0, self.max_groups).combine_chunks()
        rows = rows.filter(pc.is_in(rows[self.group], shown))
        values, counts = rows[self.group].value_counts().flatten()
        sizes = counts.take(pc.index_in(rows[self.group], values))
        return self._first_rows(rows.append_column(self.count, sizes))

    def _first_rows(self, *parts: pa.Table) -> pa.Table:
        """Add up the parts' counts of each group, and keep its first rows."""
        numbered = [it.append_column("part", pa.repeat(n, len(it))) for n, it in enumerate(parts)]
        if not any(map(len, parts)):
            return parts[0]
        group, count, order = self.group, f'"{self.count}"', self.order
        return query(
            f"""
            with totals as (
                select {group}, sum({count})::bigint as total
                from (select distinct part, {group}, {count} from parts) group by all)
            select * exclude (part, {count}, total), total as {count}
            from parts join totals using ({group})
            qualify row_number() over (partition by {group} order by {order}) <= {self.max_rows}
            order by total desc, {group}, {order}
            """,
            parts=pa.concat_tables(it for it in numbered if len(it)),
        )


def _map_files(
    reduce: Callable[..., pa.Table],
    files: Files,
    table: Sequence[StoredFile],
    columns: list[str],
    *arguments: Any,
) -> list[Delayed]:
    """One task for each batch of files, which calls `reduce(rows, *arguments)`."""

    def task(batch: Sequence[StoredFile], *values: Any) -> pa.Table:
        return reduce(pa.concat_tables(files.read_table(it, columns) for it in batch), *values)

    batches: list[list[StoredFile]] = [[]]
    for file in table:
        if len(batches[-1]) == _TASK_FILES or sum(it.rows for it in batches[-1]) >= _TASK_ROWS:
            batches.append([])
        batches[-1].append(file)
    return [call(task, batch, *arguments) for batch in batches]


def _largest(rows: pa.Table, column: str, count: int) -> pa.Table:
    order = [(column, "descending"), ("key", "ascending")]
    return rows.take(pc.select_k_unstable(rows, count, order)) if len(rows) else rows
