"""Joins, windows and lookups over the Arrow tables that one task holds, mostly through DuckDB."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.types import Integers


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    """Open a private database that downloads nothing and, like a task, uses one core."""
    defaults: dict[str, Any] = {
        "threads": 1,
        "autoinstall_known_extensions": False,
        "temp_directory": "",
    }
    database = duckdb.connect(config=defaults | settings)
    # In Jupyter without ipywidgets the bar is off already, and DuckDB refuses to set it at all.
    with suppress(duckdb.InvalidInputException):
        database.execute("set enable_progress_bar = false")
    return database


def query(sql: str, parameters: Mapping[str, Any] | None = None, **tables: pa.Table) -> pa.Table:
    """Run a query over the named tables. Values go in as `$parameters`, never as SQL."""
    with _database().cursor() as cursor:  # What it registers is its own.
        cursor.execute("set enable_progress_bar = false")
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor.sql(sql, params=parameters).to_arrow_table()


def find_rows(table: pa.Table, column: str, values: Any) -> Integers:
    """For each value, the position of the first row that has it in this column, or -1."""
    found = pc.index_in(values, value_set=table[column].combine_chunks())
    return np.asarray(found.fill_null(-1), np.int64)


_database = cache(connect)  # Opening one takes longer than most queries.
