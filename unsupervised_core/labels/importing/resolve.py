"""Find the item that each row of a file of labels means.

A key counts if the row's check or its id bears it out, or if it has no check. So a spreadsheet may
mangle the id, and the file may be renamed or edited. Otherwise the id counts: alone if the row has
no key, and else with the check, as for an item that has come back under a new key.
"""

import secrets

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.buckets import BUCKET_ROWS, bucketed, buckets_for
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.tasks import call
from unsupervised_core.labels.context import Desk
from unsupervised_core.store.files import Files
from unsupervised_core.store.labels import CHECK
from unsupervised_core.store.sql import query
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
_MEANS = {
    "key": 'given."check" is null or given."check" = item."check" or given.id = item.id',
    "id": 'given.key is null or given."check" = item."check"',
}


def resolve(desk: Desk, given: pa.Table) -> tuple[list[Delayed], list[Delayed]]:
    """For each segment the rows that mean its items, and in any parts the rows that mean none."""
    files, contents = desk.space.files, [segment.content for segment in desk.manifest.segments]
    parts = [call(files.read_table, file) for file in _staged(desk, given)]
    items = [call(_items, files, content, at) for at, content in enumerate(contents)]
    found: list[Delayed] = []
    for by in _MEANS:
        if len(parts) == 1:  # Few rows go to the items, which then needn't move.
            found += [call(_meet, it, parts[0], by) for it in items]
        elif by == "id" or given["key"].null_count < len(given):
            buckets = buckets_for(desk.manifest.counts.items + len(given))
            pairs = zip(bucketed(items, by, buckets), bucketed(parts, by, buckets), strict=True)
            found += [call(_meet, mine, rows, by) for mine, rows in pairs]
    answers = list(zip(parts, exchange(found, len(parts), by="part"), strict=True))
    known = [call(_known, rows, matches) for rows, matches in answers]
    unknown = [call(_unknown, rows, matches) for rows, matches in answers]
    return exchange(known, len(contents), by="segment"), unknown


def _staged(desk: Desk, given: pa.Table) -> list[StoredFile]:
    """The rows go through scratch, since a task graph is no place for millions of them."""
    given = given.select(GIVEN.names).cast(GIVEN).append_column("place", pa.arange(0, len(given)))
    folder = desk.space.scratch(f"given/{secrets.token_hex(4)}")
    return [
        desk.space.files.write_table(f"{folder}/{start}.parquet", given.slice(start, BUCKET_ROWS))
        for start in range(0, len(given), BUCKET_ROWS)
    ]


def _items(files: Files, content: StoredFile, segment: int) -> pa.Table:
    return query(
        f'select *, {CHECK} as "check", $segment::int as segment from items',
        {"segment": segment},
        items=files.read_table(content, ["key", "id", "hash"]),
    )


def _meet(items: pa.Table, given: pa.Table, by: str) -> pa.Table:
    return query(
        f"""
        select given.place, item.key, item.id, item.hash, item.segment, $by = 'key' as by_key,
            (given.place // $rows)::int as part
        from given join item using ({by}) where {_MEANS[by]}
        """,
        {"by": by, "rows": BUCKET_ROWS},
        given=given,
        item=items,
    )


def _known(given: pa.Table, matches: pa.Table) -> pa.Table:
    return query(
        """
        select it.key, it.id, it.hash, it.segment,
            given.label, given.written, given.origin, given.line
        from given join matches it using (place)
        qualify row_number() over (partition by place order by by_key desc) = 1
        """,
        given=given,
        matches=matches,
    )


def _unknown(given: pa.Table, matches: pa.Table) -> pa.Table:
    return query(
        "select line, id, label from given anti join matches using (place)",
        given=given,
        matches=matches,
    )
