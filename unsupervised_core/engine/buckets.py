"""TEMPORARY: use engine.shuffle."""

from typing import Any

from unsupervised_core.engine.shuffle import shuffle_by_hash

BUCKET_ROWS = 200_000


def buckets_for(rows: int) -> int:
    return max(1, -(-rows // BUCKET_ROWS))


def bucketed(tables: Any, by: str, buckets: int) -> list[Any]:
    return shuffle_by_hash(tables, buckets, by)
