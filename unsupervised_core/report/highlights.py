"""Pick the few rows of a run's large tables that its page shows."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import call, merged
from unsupervised_core.report import material
from unsupervised_core.store.files import Files
from unsupervised_core.store.sql import query
from unsupervised_core.types import StoredFile

_TASK_FILES, _TASK_ROWS = 64, 250_000  # Small files are read together.
_SPARE = 10  # A count that is low in some files may be high over all, so more are carried along.


def extremes(files: Files, items: Sequence[StoredFile], first_new_key: int) -> Delayed:
    """The `key` of the strongest outliers, and of the new items farthest from their centres."""

    def pick(*parts: pa.Table) -> pa.Table:
        rows = pa.concat_tables(parts)
        new = rows.filter(pc.field("key") >= first_new_key)
        both = [
            _greatest(rows.filter(pc.field("outlier_score").is_valid()), "outlier_score"),
            _greatest(new, "distance").slice(0, material.ARRIVALS),
        ]
        return pa.concat_tables(both).group_by(rows.column_names, use_threads=False).aggregate([])

    columns = ["key", "distance", "outlier_score"]
    return merged(pick, [call(pick, it) for it in _reads(files, items, columns)])


def duplicates(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first members of large groups, each with its group's size."""
    # Two passes, since a group's members may lie in any file.
    counts = [call(_count_groups, it) for it in _reads(files, table, ["duplicate_group"])]
    groups = merged(_add_groups, counts)
    columns = ["duplicate_group", "key", "kind", "distance"]
    members = [call(_members_of, it, groups) for it in _reads(files, table, columns)]
    return merged(_first_members, members)


def rejects(files: Files, table: Sequence[StoredFile]) -> Delayed:
    """The first rows for each of the commonest reasons, each with its reason's count."""
    reads = _reads(files, table, ["reason", "source", "row", "id"])
    return call(_commonest, merged(_first_rejects, [call(_count_rejects, it) for it in reads]))


def _reads(files: Files, table: Sequence[StoredFile], columns: list[str]) -> list[Delayed]:
    groups: list[list[StoredFile]] = []
    for file in table:
        last = groups[-1] if groups else None
        if last and len(last) < _TASK_FILES and sum(it.rows for it in last) < _TASK_ROWS:
            last.append(file)
        else:
            groups.append([file])
    return [call(_read, files, group, columns) for group in groups]


def _read(files: Files, group: Sequence[StoredFile], columns: list[str]) -> pa.Table:
    return pa.concat_tables(files.read_table(file, columns) for file in group)


def _greatest(rows: pa.Table, column: str) -> pa.Table:
    if len(rows):
        order = [(column, "descending"), ("key", "ascending")]
        rows = rows.take(pc.select_k_unstable(rows, material.OUTLIERS, order))
    return rows


def _count_groups(rows: pa.Table) -> pa.Table:
    return _add_groups(rows.append_column("size", pa.repeat(1, len(rows))))


def _add_groups(*parts: pa.Table) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("duplicate_group", use_threads=False)
    sizes = sums.aggregate([("size", "sum")]).rename_columns({"size_sum": "size"})
    order = [("size", "descending"), ("duplicate_group", "ascending")]
    return sizes.sort_by(order).slice(0, _SPARE * material.GROUPS)


def _members_of(rows: pa.Table, groups: pa.Table) -> pa.Table:
    chosen = groups["duplicate_group"].slice(0, material.GROUPS).combine_chunks()
    rows = rows.filter(pc.is_in(rows["duplicate_group"], chosen))
    return _first_members(_counted(rows, "size", "duplicate_group"))


def _first_members(*parts: pa.Table) -> pa.Table:
    # Near copies come before exact ones, as those are what a person wants to check.
    order = "kind != 'kept', distance desc, key"
    return _firsts(parts, "duplicate_group", "size", order, material.GROUP_MEMBERS)


def _count_rejects(rows: pa.Table) -> pa.Table:
    return _first_rejects(_counted(rows, "rows", "reason"))


def _first_rejects(*parts: pa.Table) -> pa.Table:
    rows = _firsts(parts, "reason", "rows", "source, row", material.REASON_ROWS)
    return _commonest(rows, _SPARE * material.REASONS)


def _commonest(rows: pa.Table, reasons: int = material.REASONS) -> pa.Table:
    return rows.filter(pc.is_in(rows["reason"], rows["reason"].unique()[:reasons]))


def _counted(rows: pa.Table, count: str, group: str) -> pa.Table:
    """Give each row the number of rows in its group."""
    found = rows[group].value_counts()
    at = pc.index_in(rows[group], found.field("values"))
    return rows.append_column(count, found.field("counts").take(at))


def _firsts(parts: Sequence[pa.Table], group: str, count: str, order: str, most: int) -> pa.Table:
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
        qualify row_number() over (partition by {group} order by {order}) <= {most}
        order by total desc, {group}, {order}
        """,
        parts=pa.concat_tables(it for it in numbered if len(it)),
    )
