"""A user's SQL expression, such as that of --where, evaluated for each row in a sandbox.

DuckDB parses the text as one expression, so it cannot hold a statement. Its database has no table,
reaches no file, URL or extension, and cannot be reconfigured. Aggregates and window functions are
refused, since they would see only one batch of the rows.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, islice
from typing import Any, Self

import duckdb
import pyarrow as pa

from unsupervised_core.engine.sql import connect
from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import dates, numbers
from unsupervised_core.sources.columns.cells import listed
from unsupervised_core.types import Column

_MAX_SUBSETS = 256  # of the text columns, to try as another type. Eight columns have so many.
_TIMESTAMP = pa.timestamp("us")
_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class Expression:
    option: str  # that it was given with, for messages
    sql: str
    type: str  # that its values are cast to
    columns: tuple[str, ...]  # those that it may refer to
    parsed: tuple[Column, ...] = ()  # text columns that it reads as dates or numbers

    @classmethod
    def bind(
        cls, option: str, sql: str, type: str, schema: pa.Schema, formats: Iterable[Column] = ()
    ) -> Self:
        """Check the expression against the columns that there are.

        A CSV file's cells are all text. So a column of dates among the known `formats` is read as
        timestamps, and any other stays text, unless the expression makes sense only otherwise, as
        in `opened like '2024%'` or `rating > 3`. A cell that cannot be parsed is null.
        """
        used = [it for it in schema if _mentions(sql, it.name)]
        plain = cls(option, sql, type, tuple(it.name for it in used))
        empty = {it.name: pa.array([], it.type) for it in used}
        known = {it.name: it for it in formats}
        texts = [
            known.get(it.name, Column(it.name, "number"))
            for it in used
            if it.type in (pa.string(), pa.large_string())
        ]
        subsets = (it for count in range(len(texts) + 1) for it in combinations(texts, count))
        with plain._explained(f"The columns are {listed(schema.names, _LISTED_COLUMNS)}."):
            for exceptions in islice(subsets, _MAX_SUBSETS):
                parsed = tuple(it for it in texts if (it.role == "date") != (it in exceptions))
                with suppress(duckdb.BinderException):
                    (typed := replace(plain, parsed=parsed))._evaluate(empty, 0)
                    return typed
            plain._evaluate(empty, 0)
        return plain

    def evaluate(self, columns: Mapping[str, Any], rows: int) -> pa.Array:
        """The value for each row, given at least the Arrow arrays of `self.columns`."""
        with self._explained("Write a text as 'text' and a date as '2024-01-31', or use try_cast."):
            return self._evaluate(columns, rows)

    def _evaluate(self, columns: Mapping[str, Any], rows: int) -> pa.Array:
        expression = duckdb.SQLExpression(self.sql)
        arrays = {it: columns[it] for it in self.columns}
        arrays |= {it.name: _parse(arrays[it.name], it) for it in self.parsed}
        table = pa.table(arrays or {"": pa.nulls(rows)})
        relation = _sandbox(threading.get_ident()).from_arrow(table)
        relation.filter(expression.isnull())  # A filter refuses aggregates and window functions.
        values = relation.select(expression.cast(duckdb.sqltype(self.type))).to_arrow_table()
        return values.column(0).combine_chunks()

    @contextmanager
    def _explained(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].split("Error: ")[-1].rstrip(".!")
            cause = cause.removesuffix(" in FROM clause")  # The user wrote none.
            if isinstance(error, duckdb.PermissionException):
                cause = "an expression may use only the row's own columns, and no file"
            raise InputError(f"{self.option} cannot be evaluated: {cause}. {remedy}") from None


def _parse(cells: pa.Array | pa.ChunkedArray, column: Column) -> pa.Array:
    text = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if column.role != "date":
        return pa.array(numbers.parse(text, column).values, from_pandas=True)
    for zone in None, "UTC":
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601 without a Python call for each cell.
            return text.cast(pa.timestamp("us", zone)).cast(_TIMESTAMP)
    microseconds = pa.array((1e6 * dates.parse(text, column).values).round(), from_pandas=True)
    return microseconds.cast(pa.int64()).cast(_TIMESTAMP)


def identifier(name: str) -> str:
    """A column's name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def _mentions(sql: str, name: str) -> bool:
    pattern = rf"(?<!\w){re.escape(identifier(name)[1:-1])}(?!\w)"
    return bool(re.search(pattern, sql, re.IGNORECASE))


@cache
def _sandbox(thread: int) -> duckdb.DuckDBPyConnection:
    """One for each thread, since opening a database takes longer than most expressions."""
    return connect(autoload_known_extensions=False, python_enable_replacements=False).execute(
        """
        set TimeZone = 'UTC';  -- A date must mean the same on every worker.
        set enable_external_access = false;
        set lock_configuration = true
        """
    )
