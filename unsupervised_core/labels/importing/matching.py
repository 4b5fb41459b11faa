"""Find the item that each row of a file of labels means, by a hash join on its key or its id.

A key counts if the row's content check or its id agrees with the item, or if it has no check. So a
spreadsheet may mangle the id, and the item may be renamed or edited. Otherwise the id counts: alone
if the row has no key, and else with the check, as for an item that came back under a new key.
"""

import secrets

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.queues.keys import CHECK_DIGITS
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

GIVEN = pa.schema(
    {
        "key": pa.int64(),
        "id": pa.string(),
        "check": pa.string(),
        "label": pa.string(),
        "written": pa.string(),  # the label before its spelling was merged
        "origin": pa.string(),
        "line": pa.int64(),
    }
)
_CONDITIONS = {
    "key": 'given."check" is null or given."check" = item."check" or given.id = item.id',
    "id": 'given.key is null or given."check" = item."check"',
}


def match_items(context: LabelContext, given: pa.Table) -> tuple[list[Delayed], list[Delayed]]:
    """For each segment the rows that mean its items, and in any number of parts the other rows."""
    files, segments, part_rows = context.files, context.manifest.segments, SIZES.bucket_rows
    # The rows go through scratch, since a task graph is no place for millions of them.
    given = (
        given.select(GIVEN.names).cast(GIVEN).append_column("position", pa.arange(0, len(given)))
    )
    folder = context.workspace.scratch_path(f"given/{secrets.token_hex(4)}")
    parts = [
        call(files.read_table, files.write_table(f"{folder}/{at}.parquet", given[at:][:part_rows]))
        for at in range(0, len(given), part_rows)
    ]
    items = [call(_read_items, files, it.content, at) for at, it in enumerate(segments)]
    matches: list[Delayed] = []
    for by in _CONDITIONS:
        if len(parts) == 1:  # A broadcast join: few rows go to the items, which needn't move.
            matches += [call(_join, it, parts[0], by, part_rows) for it in items]
        elif by == "id" or given["key"].null_count < len(given):
            buckets = bucket_count(context.manifest.counts.items + len(given))
            sides = shuffle_by_hash(items, buckets, by), shuffle_by_hash(parts, buckets, by)
            matches += [call(_join, *pair, by, part_rows) for pair in zip(*sides, strict=True)]
    pairs = list(zip(parts, shuffle(matches, len(parts), by="part"), strict=True))
    matched = shuffle([call(_matched, *pair) for pair in pairs], len(segments), by="segment")
    return matched, [call(_unmatched, *pair) for pair in pairs]


def _read_items(files: Files, content: StoredFile, segment: int) -> pa.Table:
    return query(
        'select *, lower(left(hex(hash), $digits)) as "check", $segment::int as segment from items',
        {"segment": segment, "digits": CHECK_DIGITS},
        items=files.read_table(content, ["key", "id", "hash"]),
    )


def _join(items: pa.Table, given: pa.Table, by: str, part_rows: int) -> pa.Table:
    sql = f"""
        select given.position, item.key, item.id, item.hash, item.segment, $by = 'key' as by_key,
            (given.position // $part_rows)::int as part
        from given join item using ({by}) where {_CONDITIONS[by]}
        """
    return query(sql, {"by": by, "part_rows": part_rows}, given=given, item=items)


def _matched(given: pa.Table, matches: pa.Table) -> pa.Table:
    sql = """
        select item.key, item.id, hash, segment, label, written, origin, line
        from given join item using (position)
        qualify row_number() over (partition by position order by by_key desc) = 1
        """
    return query(sql, given=given, item=matches)


def _unmatched(given: pa.Table, matches: pa.Table) -> pa.Table:
    sql = """
        select line, id, label, null::text as current, 'unknown' as outcome
        from given anti join matches using (position)
        """
    return query(sql, given=given, matches=matches)
