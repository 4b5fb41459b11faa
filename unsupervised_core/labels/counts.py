"""Add up counts by label. It needs no Dask."""

import pyarrow as pa

MAX_CLASSES = 100_000  # One task holds so many distinct labels, and they show how all are written.


def add_up(*tallies: pa.Table) -> pa.Table:
    """One row for each `label`, with the sum of every other column."""
    both = pa.concat_tables(tallies)
    names = both.drop_columns("label").column_names
    total = both.group_by("label", use_threads=False).aggregate([(it, "sum") for it in names])
    return total.rename_columns({f"{it}_sum": it for it in names})
