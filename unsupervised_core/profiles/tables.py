"""The table `profiles`, and its rows in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Tables

SCHEMA = pa.schema(
    {
        "cluster": pa.int64(),
        "column": pa.string(),
        "value": pa.string(),
        "share": pa.float64(),
        "overall_share": pa.float64(),
        "median": pa.float64(),
        "overall_median": pa.float64(),
        "score": pa.float64(),
        "distinctive": pa.bool_(),
    }
)


def read_distinctive(files: Files, tables: Tables, most: int) -> pa.Table:
    """Each cluster's `most` distinctive rows. A run of format 1 has none."""
    rows = pa.concat_tables(
        [SCHEMA.empty_table(), *map(files.read_table, tables.get("profiles", ()))]
    )
    rows = rows.filter(rows["distinctive"])
    clusters = rows["cluster"].to_numpy()
    return rows.filter(pa.array(np.arange(len(rows)) - np.searchsorted(clusters, clusters) < most))


def describe(row: Mapping[str, Any]) -> str:
    """Such as "channel = chat: 90%, against 31%"."""
    if row["value"] is not None:
        here, overall = (_percent(row[it]) for it in ("share", "overall_share"))
        return f"{row['column']} = {row['value']}: {here}, against {overall}"
    medians = row["median"], row["overall_median"]
    digits = next((n for n in range(4, 17) if len({f"{it:.{n}g}" for it in medians}) > 1), 4)
    here, overall = (_number(it, digits) for it in medians)
    return f"{row['column']}: median {here}, against {overall}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 else "under 1%"


def _number(value: float, digits: int) -> str:
    grouping = "," if abs(value) >= 10_000 else ""  # which would look odd in a year
    return f"{float(f'{value:.{digits}g}'):{grouping}.15g}"
