"""Column names that match whatever their case, Arrow's types, and any cell as text."""

import json
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.limits import MAX_COLUMNS, MAX_NAME_CHARS

_EXACT_IN_FLOAT = 2**53
_SHOWN_CHARS = 40
# Normalising sorts each run of accents in quadratic time, so a long text goes in blocks. Each ends
# before an ASCII character if one is near, where a cut changes nothing.
_BLOCK_CHARS = 1000
_BLOCK = re.compile(rf".{{1,{_BLOCK_CHARS}}}[^\0-\x7f]{{0,200}}", re.DOTALL)

# Cells that stand for a missing value in a column of any type, in lower case.
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])


def split_names(names: Iterable[str], known: Container[str]) -> list[str]:
    """Read "a,b" as two names, unless it is one of the known keys itself."""
    lists = ([name] if name_key(name) in known else name.split(",") for name in names)
    return [name for parts in lists for name in parts if name.strip()]


@lru_cache(maxsize=2 * MAX_COLUMNS)
def name_key(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return " ".join(normalised("NFKC", name).casefold().split())


def name_keys(names: Iterable[str | None]) -> set[str]:
    return {name_key(name) for name in names if name}


def unique_names(names: Iterable[str]) -> list[str]:
    """Name the unnamed columns by their position, and number the repeats."""
    taken: dict[str, int] = {}
    result = []
    for position, written in enumerate(names, 1):
        name = base = valid_text(written.strip()[:MAX_NAME_CHARS]).strip() or f"column{position}"
        while name_key(name) in taken:
            taken[name_key(base)] += 1
            name = f"{base}_{taken[name_key(base)]}"
        taken[name_key(name)] = 1
        result.append(name)
    return result


def quoted(value: object) -> str:
    """A user's value as part of a message: short, and free of control characters."""
    text = str(value)
    text = text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) + '"'


def listed(values: Sequence[object], most: int = 6) -> str:
    shown = [quoted(value) for value in values[:most]]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def valid_text(text: str) -> str:
    """Replace a lone surrogate, which JSON can spell and UTF-8 cannot."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def normalised(form: Literal["NFC", "NFKC"], text: str) -> str:
    if len(text) <= _BLOCK_CHARS:
        return unicodedata.normalize(form, text)
    return "".join(unicodedata.normalize(form, block) for block in _BLOCK.findall(text))


def plain_category(cell: str) -> str | None:
    category = " ".join(normalised("NFKC", cell).split())
    return None if category.casefold() in MISSING else category


def category_key(category: str) -> str:
    """What "Paris", "PARIS" and "Paris." have in common. One letter's case may carry meaning."""
    return category if len(category) == 1 else category.casefold().removesuffix(".")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_number_list(kind: pa.DataType) -> bool:
    return is_list(kind) and is_number(kind.value_type)


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def is_image_struct(kind: pa.DataType) -> bool:
    """Whether this is how Hugging Face datasets store an image."""
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def cell_text(value: Any) -> str | None:
    """A cell of a workbook, of JSON or of a nested column, as text."""
    match value:
        case None:
            return None
        case str():
            return valid_text(value)
        case bool():
            return "true" if value else "false"
        case float() if value.is_integer() and abs(value) < 1e16:
            return str(int(value))
        case float():
            # A fourth decimal keeps 1.234 from being read as a thousand beside decimal commas.
            text = repr(value)
            return text + "0" if text[-4:-3] == "." and "e" not in text else text
        case datetime() | date() | time():
            return value.isoformat()
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value.hex()
        case list() | dict() | tuple():
            return valid_text(json.dumps(value, ensure_ascii=False, default=cell_text))
    return str(value)


def column_of(values: Sequence[Any], *, are_labels: bool = False) -> pa.Array:
    """An array of one type where the values share it exactly, and otherwise of text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int, float}:
        exact = all(abs(value) <= _EXACT_IN_FLOAT for value in values if type(value) is int)
    else:
        exact = len(kinds) <= 1 and kinds <= {str, int, float, bool, date, datetime, list}
    if exact:
        try:
            array = pa.array(values)
            if kinds != {list} or is_number_list(array.type):
                return array
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass  # an integer past 64 bits, a list of mixed values or a lone surrogate
    if are_labels:  # The label 1.234 gains no fourth decimal.
        values = [repr(it) if type(it) is float and not it.is_integer() else it for it in values]
    return pa.array([cell_text(value) for value in values], pa.string())


def table_of(columns: Iterable[Sequence[Any]], names: Sequence[str], label: str | None) -> pa.Table:
    """`label` is the key of the label column's name."""
    pairs = zip(columns, map(name_key, names), strict=True)
    return pa.table([column_of(it, are_labels=key == label) for it, key in pairs], names)


def as_text(array: pa.Array) -> pa.Array:
    """Any column as text."""
    kind = array.type
    if pa.types.is_string(kind):
        return array
    if is_list(kind) and pa.types.is_integer(kind.value_type):
        inner = pc.binary_join(array.cast(pa.list_(pa.string())), ", ")
        if inner.null_count == array.null_count:
            return pc.binary_join_element_wise("[", inner, "]", "")
    if not pa.types.is_nested(kind):
        try:
            return array.cast(pa.string())
        except pa.ArrowException:
            pass  # bytes that are not UTF-8
    try:
        values = array.to_pylist()
    except (OverflowError, ValueError):  # a date outside Python's years, deep in a nested value
        values = [array.slice(row, 1).to_string(skip_new_lines=True) for row in range(len(array))]
    return pa.array([cell_text(value) for value in values], pa.string())


def find_column(table: pa.Table, names: Iterable[str]) -> list[pa.Array | None]:
    """The columns of these names, whatever their case."""
    positions = {name_key(name): i for i, name in enumerate(table.column_names)}
    found = (positions.get(name_key(name)) for name in names)
    return [None if i is None else as_array(table.column(i)) for i in found]


def as_array(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
