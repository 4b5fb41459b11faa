"""Bring the rows that agree in a column together, in buckets that one task can join."""

from collections.abc import Sequence
from math import ceil

import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.tasks import call
from unsupervised_core.store.sql import query

BUCKET_ROWS = 200_000  # A bucket's joins then take about 150 MB.


def buckets_for(rows: int) -> int:
    return max(1, ceil(rows / BUCKET_ROWS))


def bucketed(tables: Sequence[Delayed], by: str, buckets: int) -> list[Delayed]:
    """The rows gain a column `bucket`. Those whose `by` is null meet nothing, and are left out."""
    return exchange([call(_address, it, by, buckets) for it in tables], buckets, by="bucket")


def _address(rows: pa.Table, by: str, buckets: int) -> pa.Table:
    return query(
        f"select *, (hash({by}) % $buckets)::int as bucket from rows where {by} is not null",
        {"buckets": buckets},
        rows=rows.select([name for name in rows.column_names if name != "bucket"]),
    )
