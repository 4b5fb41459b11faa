"""Joins and windows over Arrow tables, through DuckDB."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa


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


_database = cache(connect)  # Opening one takes longer than most queries.
