"""Confirms that two table rows, or two given vectors, are copies.

Two rows must agree in every stored cell, and not only in those that feed the features. So a table
with an id column has no copies. Only row numbers and load times don't count, since they say how a
row got into the table and not what it is. A column is taken for one only if its name and its values
both say so: a key may count the rows too, and an event has a time too.

Numbers among the features may differ by 0.1% if that looks like a conversion of units: 39.1 matches
39.0906, but 100.01 does not match 100.02. Near duplicates need only agree in their categories.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.modalities.content import hash_rows
from unsupervised_core.modalities.matching import Matcher, PairTest, candidate_columns
from unsupervised_core.sources.columns import dates
from unsupervised_core.sources.columns.cells import as_text, name_key, name_keys
from unsupervised_core.sources.records import HASH, INPUT, UNSTORED
from unsupervised_core.types import Column, Doubles, Integers, StoredFile

# These match a name in lower case, without its spaces and punctuation.
_FRAME_INDEX = re.compile(r"unnamed0\d?|indexlevel\d+|level0")
_SOURCE, _NUMBER = r"(source|src|file|csv|orig|original)?", r"(number|num|no|nr|index|idx)?"
_POSITION = re.compile(rf"{_SOURCE}((row|line){_NUMBER}|rowid|index|idx)")
# These names may also be those of a count or a key, so their values must do more than not repeat.
_COUNTER = re.compile(
    rf"{_SOURCE}(rec|record|seq|sequence){_NUMBER}|i|n|rn|no|nr|s[lr]?no|counter|column1|"
)
_TIME = r"(at|on|date|time|stamp|ts|dts?|dttm|utc|epoch|ms)"
_LOAD_TIME = re.compile(
    r"(airbyte|fivetran|sdc|dbt|etl|elt|dwh?|meta|sys|last|row|record|data|file|date|time){0,3}"
    r"(load|ingest(ion)?|import|export|extract(ion)?|sync|scrape?|crawl|fetch|download|retriev"
    rf"|emitt|etl|elt|dwh?|batch)(ed|(ed)?{_TIME}{{1,3}})"
    rf"|(airbyte|fivetran|sdc|etl|elt|dwh?)(run|insert|creat|updat|process|receiv)e?d?{_TIME}{{1,3}}"
)
_COUNTING = 0.8  # of a row number's steps are +1. Each new file or deleted row breaks the count.
# A Unix time, or digits such as 20240131. A smaller "load_time" is a duration.
_NUMBERED_TIME = re.compile(r"[12]\d{9,18}(\.\d+)?|[12](\.\d+)?e\+(9|1\d)|20\d{6}")
_SAMPLED_CELLS = 20
# A number that went through other units or a narrower type keeps four digits, and gains decimals.
_CONVERSION_ERROR, _GAINED_DECIMALS = 1e-3, 2
_FLOAT32_ERROR = 2.0**-24  # the most that rounding to float32 changes a number, as a share of it
_CENTS = 2  # decimals that a price has without any conversion
_WRITTEN_DECIMALS = 4  # A number with more was computed or measured, so every digit of it counts.


class RecordMatcher(Matcher):
    """Compares the input columns. For given vectors, that and their distance are the whole test."""

    change_column = "digest"

    @property
    def _fields(self) -> Sequence[Column]:
        """The feature columns whose cells are fields of the content. A vector has none."""
        return self.modality.layout.columns if self.modality.name == "table" else ()

    @property
    def all_distinct(self) -> bool:
        """Two ids make two rows, unless they only number them. An embedding is like its text."""
        layout = self.modality.layout
        is_row = bool(self._fields) or any(it.role == "number" for it in layout.columns)
        is_position = layout.ids_count_rows and _POSITION.fullmatch(_word(layout.id_column or ""))
        return is_row and layout.id_column is not None and not is_position

    @property
    def vectors_vary(self) -> bool:
        return bool(self._fields and self.ignored)

    @property
    def same_as_strict(self) -> bool:
        return not (self._fields or self.compared or self.all_distinct)

    @property
    def compares_columns(self) -> bool:
        return bool(self.modality.layout.columns)

    @property
    def hashes_cells(self) -> bool:
        return bool(self.compared) or self._ignores_features

    @property
    def _ignores_features(self) -> bool:
        return any(name_key(column.name) in self.ignored for column in self._fields)

    def vote(self, content: StoredFile, items: int) -> Counter[str]:
        """A column gets the segment's rows if it holds row numbers or load times, else minus."""
        names = self.files.schema(content).names
        votes = Counter({UNSTORED: -content.rows} if UNSTORED in names else {})
        for name in (it for it in names if it.startswith(INPUT)):
            key = name_key(name.removeprefix(INPUT))
            word = _word(key)
            is_ignored = bool(_FRAME_INDEX.fullmatch(word))
            if any(it.fullmatch(word) for it in (_POSITION, _COUNTER, _LOAD_TIME)):
                cells = _filled(self.files.read_table(content, [name])[name]).drop_null()
                if not len(cells):
                    continue
                if _LOAD_TIME.fullmatch(word):
                    is_ignored = _are_times(cells)
                else:
                    is_ignored = _count_rows(cells, np.inf if _POSITION.fullmatch(word) else items)
            votes[key] = content.rows if is_ignored else -content.rows
        for key in name_keys([self.modality.layout.id_column]):
            del votes[key]
        return votes

    def choose_columns(
        self, votes: Iterable[Counter[str]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        total: Counter[str] = Counter()
        for it in votes:
            total.update(it)
        features = name_keys(column.name for column in self.modality.layout.columns)
        ignored = {key for key, count in total.items() if count > 0}
        if not self._fields or features <= ignored:
            ignored -= features
        return tuple(sorted(total.keys() - features - ignored)), tuple(sorted(ignored))

    def continuous_dims(self, dims: int) -> int:
        """Categories don't vary by degrees."""
        numbers = sum(column.role != "category" for column in self._fields)
        return min(dims, numbers) if self._fields else dims

    def exact_hashes(self, content: StoredFile, signatures: StoredFile | None) -> pa.Array | None:
        if not self.hashes_cells:
            return None
        rows = self._read(content)
        cells, seeds = _input_cells(rows), rows["hash"].to_pylist()
        if self._ignores_features:  # The content's own hash covers the ignored ones.
            cells |= self._feature_cells(rows, "category", "date", "number")
            seeds = [b""] * len(rows)
        return pa.array(hash_rows(cells, seeds), HASH)

    def describe(
        self, content: StoredFile, signatures: StoredFile | None, positions: Integers
    ) -> dict[str, pa.Array]:
        """The block covers the cells that must be equal. The detail has the numbers as float64."""
        count = len(positions)
        if self.strict and (self._fields or self.compared):
            rows = self._read(content).take(positions)
            cells = _input_cells(rows) | self._feature_cells(rows, "category", "date")
            numbers = self._feature_cells(rows, "number").values()
            matrix = np.array([it.to_numpy(zero_copy_only=False) for it in numbers], np.float64)
            details = [row.tobytes() for row in matrix.reshape(len(numbers), count).T]
            keys = hash_rows(cells, [b""] * count)
            return candidate_columns(count, keys, pa.array(details, pa.large_binary()))
        if categories := [column.name for column in self._fields if column.role == "category"]:
            # The vectors miss a difference in categories that are new since the encoder's fit.
            struct = self.read_content(content, positions)
            columns = (struct.field(name).to_pylist() for name in categories)
            return candidate_columns(count, zip(*columns, strict=True))
        return candidate_columns(count)

    def pair_test(self, details: pa.ChunkedArray) -> PairTest | None:
        def have_same_numbers(*pair: int) -> bool:
            return same_numbers(*(np.frombuffer(details[it].as_py()) for it in pair))

        return have_same_numbers if self.strict and self._fields else None

    def _read(self, content: StoredFile) -> pa.Table:
        wanted = {UNSTORED, *(INPUT + it for it in self.compared)}
        names = [it for it in self.files.schema(content).names if name_key(it) in wanted]
        features = ["content"] if self._fields else []
        return self.files.read_table(content, ["hash", *features, *names])

    def _feature_cells(self, rows: pa.Table, *roles: str) -> dict[str, pa.Array]:
        names = [it.name for it in self._fields if it.role in roles]
        counted = (it for it in names if name_key(it) not in self.ignored)
        return {name: pc.struct_field(rows["content"], [name]).combine_chunks() for name in counted}


def same_numbers(these: Doubles, those: Doubles) -> bool:
    """Whether two rows' numbers are equal, but for the errors of a conversion."""
    if not np.allclose(these, those, _CONVERSION_ERROR, 0, equal_nan=True):
        return False
    pairs = np.stack([these, those], axis=1)[np.abs(these - those) > 0].tolist()
    return not pairs or 2 * sum(map(_is_converted, pairs)) > len(pairs)


def _is_converted(pair: Sequence[float]) -> bool:
    """Whether one of two near numbers was computed from the other. 100.01 and 100.02 were not."""
    one, other = map(_written, pair)
    few, many = sorted(len(it.partition(".")[2]) for it in (one, other))
    if few > _WRITTEN_DECIMALS:
        return math.isclose(*pair, rel_tol=_FLOAT32_ERROR)
    return one == other or (many > _CENTS and many - few >= _GAINED_DECIMALS)


def _written(number: float) -> str:
    """A number's digits, without those that a column of float32 has added."""
    narrow = np.float32(number)
    is_narrow = float(narrow) == number and not number.is_integer()
    return np.format_float_positional(narrow if is_narrow else number)


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name_key(name))


def _input_cells(rows: pa.Table) -> dict[str, pa.Array]:
    names = (it for it in rows.column_names if it.startswith((INPUT, UNSTORED)))
    return {name: _filled(rows[name]) for name in names}


def _filled(column: pa.ChunkedArray) -> pa.Array:
    """Cells as text, since files may disagree on a column's type. An empty cell is null."""
    text = pc.utf8_trim_whitespace(as_text(column.combine_chunks()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _count_rows(cells: pa.Array, rows: float) -> bool:
    """Whether these whole numbers count up by one, or are distinct positions among so many rows."""
    if not pc.all(pc.match_substring_regex(cells, r"^\d{1,15}(\.0+)?$")).as_py():
        return False
    values = cells.cast(pa.float64()).to_numpy()
    is_shuffled = len(np.unique(values)) == len(values) and _COUNTING * values.max() <= rows
    return bool(is_shuffled or (np.diff(values) == 1).sum() >= _COUNTING * (len(values) - 1))


def _are_times(cells: pa.Array) -> bool:
    sample = cells[:_SAMPLED_CELLS].to_pylist()
    return all(_NUMBERED_TIME.fullmatch(cell) or dates.readings(cell) for cell in sample)
