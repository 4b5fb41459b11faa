"""Top-k reductions that pick the rows of `items`, `duplicates` and `rejects` that a report shows.

Each task reduces a few files to their top rows, and a tree reduction merges those.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, tree_reduce
from unsupervised_core.report import tables
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

_TASK_FILES, _TASK_ROWS = 64, 250_000  # Small files are read together.
# A count that is low in each file may be high over all of them, so a partial result keeps this
# many times as many groups or reasons as the report shows.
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


def duplicates(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first members of the largest duplicate groups, each with its group's `size`."""
    # Two passes, since a group's members may lie in any file.
    groups = tree_reduce(
        _largest_groups, _map_files(_count_groups, files, table, ["duplicate_group"])
    )
    columns = ["duplicate_group", "key", "kind", "distance"]
    return tree_reduce(_first_members, _map_files(_members_of, files, table, columns, groups))


def rejects(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first rejects for each of the commonest reasons, with the reason's count as `rows`."""
    parts = _map_files(_count_rejects, files, table, ["reason", "source", "row", "id"])
    return call(_commonest_reasons, tree_reduce(_first_rejects, parts), tables.MAX_REASONS)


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


def _count_groups(rows: pa.Table) -> pa.Table:
    return _largest_groups(rows.append_column("size", pa.repeat(1, len(rows))))


def _largest_groups(*parts: pa.Table) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("duplicate_group", use_threads=False)
    sizes = sums.aggregate([("size", "sum")]).rename_columns({"size_sum": "size"})
    order = [("size", "descending"), ("duplicate_group", "ascending")]
    return sizes.sort_by(order).slice(0, _OVERSAMPLING * tables.MAX_GROUPS)


def _members_of(rows: pa.Table, groups: pa.Table) -> pa.Table:
    shown = groups["duplicate_group"].slice(0, tables.MAX_GROUPS).combine_chunks()
    rows = rows.filter(pc.is_in(rows["duplicate_group"], shown))
    return _first_members(_with_counts(rows, "duplicate_group", "size"))


def _first_members(*parts: pa.Table) -> pa.Table:
    # Near copies come before exact ones, as those are what a person wants to check.
    order = "kind != 'kept', distance desc, key"
    return _first_of_each(parts, "duplicate_group", "size", order, tables.MAX_GROUP_MEMBERS)


def _count_rejects(rows: pa.Table) -> pa.Table:
    return _first_rejects(_with_counts(rows, "reason", "rows"))


def _first_rejects(*parts: pa.Table) -> pa.Table:
    rows = _first_of_each(parts, "reason", "rows", "source, row", tables.MAX_REASON_ROWS)
    return _commonest_reasons(rows, _OVERSAMPLING * tables.MAX_REASONS)


def _commonest_reasons(rows: pa.Table, count: int) -> pa.Table:
    return rows.filter(pc.is_in(rows["reason"], rows["reason"].unique()[:count]))


def _with_counts(rows: pa.Table, group: str, name: str) -> pa.Table:
    """Add a column `name` that holds the number of rows in each row's group."""
    values, counts = rows[group].value_counts().flatten()
    return rows.append_column(name, counts.take(pc.index_in(rows[group], values)))


def _first_of_each(
    parts: Sequence[pa.Table], group: str, count: str, order: str, limit: int
) -> pa.Table:
    """Add up the parts' counts of each group, and keep its first rows. Large groups come first."""
    numbered = [it.append_column("part", pa.repeat(n, len(it))) for n, it in enumerate(parts)]
    if not any(map(len, parts)):
        return parts[0]
    return query(
        f"""
        with totals as (
            select {group}, sum("{count}")::bigint as total
            from (select distinct part, {group}, "{count}" from parts) group by all)
        select * exclude (part, "{count}", total), total as "{count}"
        from parts join totals using ({group})
        qualify row_number() over (partition by {group} order by {order}) <= {limit}
        order by total desc, {group}, {order}
        """,
        parts=pa.concat_tables(it for it in numbered if len(it)),
    )
