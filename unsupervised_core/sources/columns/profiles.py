"""Finds what a sampled column holds: numbers, dates, words, vectors or images."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.columns import cells, conversations, dates, numbers, vectors
from unsupervised_core.sources.protocol import Partition
from unsupervised_core.sources.readers import format_of, looks_like_image

T = TypeVar("T")
Holds = Literal[
    "nothing", "numbers", "flags", "dates", "words", "mixed", "vectors", "images", "other"
]

_EXAMPLES = 200  # cells that go through Python
_MAX_DISTINCT = 5_000
# A column with more stray words than this is not numbers with a few mistakes.
_STRAY_SHARE = 0.04
_CODE = r"^\s*(0\d+|\d{17,})\s*$"  # a postcode or a serial number, and no quantity
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese, Chinese
_TAGGED = re.compile(r"\[[^\[\]{}\"']*\]:? *[\w\[]")  # a sentence such as "[12] Printer down"
_FLOATS = re.compile(r"\(?(?:[-+]?\d*\.\d+(?:[eE][-+]?\d+)?[,\s]++){3}[-+.,\deE\s]++\)?")
# Fewer numbers may be a box, a colour, a position or a shape, and no embedding.
_LEAST_EMBEDDING = 16
_VECTOR_NAME = re.compile(r"(?i)embed|vector|(?<![a-z])(v|vecs?|embs?|features?|latents?)(?![a-z])")
_SHAPE_NAME = re.compile(r"(?i)box|polygon|segmentation|key_?points|landmarks")
_CAPTION_ROWS, _ROWS_BELOW_CAPTIONS = 2, 5


def evenly_spaced(values: Sequence[T], count: int) -> list[T]:
    """At most `count` values at even steps, the first and the last among them."""
    if len(values) <= count:
        return list(values)
    return [values[i * (len(values) - 1) // max(1, count - 1)] for i in range(count)]


def _is_nested(cell: str) -> bool:
    is_opened = cell.startswith(("[", "{")) and not cell[1:].lstrip()[:1].isalpha()
    return is_opened and not _TAGGED.match(cell)


def _below_captions(seen: list[str]) -> list[str]:
    """Survey tools put the question and its code under the name of a column of numbers."""
    top, rest = seen[:_CAPTION_ROWS], seen[_CAPTION_ROWS:]
    is_typed = (numbers.parse_cell(cell) or dates.readings(cell) for cell in rest)
    are_captions = len(set(top)) == _CAPTION_ROWS and min(map(len, top)) > 4
    return rest if are_captions and len(rest) >= _ROWS_BELOW_CAPTIONS and all(is_typed) else seen


@dataclass
class ColumnProfile:
    """A sampled column. Each fact is worked out when it is first asked for."""

    name: str
    position: int
    first_partition: Partition
    chunks_by_partition: dict[int, list[pa.Array]] = field(default_factory=dict)
    rows: int = 0  # of the sample, in the partitions that have the column
    # Most partitions lack it, or half and the first. Any other column belongs to the dataset, so
    # a partition that lacks it is at fault.
    is_extra: bool = False

    @cached_property
    def chunks(self) -> list[pa.Array]:
        return [chunk for some in self.chunks_by_partition.values() for chunk in some]

    @cached_property
    def types(self) -> set[pa.DataType]:
        return {chunk.type for chunk in self.chunks if chunk.null_count < len(chunk)}

    @cached_property
    def is_typed_number(self) -> bool:
        return bool(self.types) and all(
            cells.is_number(t) or pa.types.is_time(t) for t in self.types
        )

    @cached_property
    def text(self) -> pa.Array:
        """The cells that have a value."""
        text = pa.concat_arrays([cells.as_text(chunk) for chunk in self.chunks])
        text = pc.utf8_trim_whitespace(text.drop_null())
        return text.filter(pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(cells.MISSING))))

    @cached_property
    def distinct(self) -> pa.Array:
        return self.text.unique()

    @cached_property
    def examples(self) -> list[str]:
        return pc.utf8_slice_codeunits(self._example_cells, 0, 2000).to_pylist()

    @cached_property
    def _example_cells(self) -> pa.Array:
        return self.text.take(pa.array(evenly_spaced(range(len(self.text)), _EXAMPLES), "int64"))

    @property
    def filled_share(self) -> float:
        return len(self.text) / self.rows

    @property
    def distinct_share(self) -> float:
        return len(self.distinct) / max(1, len(self.text))

    @cached_property
    def words(self) -> float:
        """The mean number of words in a cell."""
        counts = [len(cell.split()) + len(_UNSPACED.findall(cell)) / 2 for cell in self.examples]
        return sum(counts) / max(1, len(counts))

    @cached_property
    def is_mostly_digits(self) -> bool:
        """Whether every cell is largely digits, as phone numbers and unusual timestamps are."""
        return all(3 * sum(map(str.isdigit, cell)) > len(cell) for cell in self.examples)

    @cached_property
    def is_plain_numbers(self) -> bool:
        try:
            self.distinct.cast(pa.float64())
        except pa.ArrowInvalid:
            return False
        return True

    @cached_property
    def is_codes(self) -> bool:
        if self.is_typed_number:
            return False
        has_codes = pc.any(pc.match_substring_regex(self.distinct, _CODE)).as_py()
        return bool(has_codes and pc.all(pc.utf8_is_digit(self.distinct)).as_py())

    @cached_property
    def written(self) -> dict[str, numbers.WrittenNumber]:
        """The distinct numbers among the cells that were stored as text."""
        chunks = [chunk for chunk in self.chunks if chunk.type == pa.string()]
        if not chunks:
            return {}
        distinct = pa.concat_arrays(chunks).drop_null().unique()
        if self.is_plain_numbers:  # then a few of each shape tell as much as all
            pointed = distinct.filter(pc.match_substring(distinct, "."))
            either = pc.match_substring_regex(pointed, r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$")
            firsts = [pointed.filter(shape)[:1] for shape in (either, pc.invert(either))]
            distinct = pa.concat_arrays(firsts)
        found = {cell: numbers.parse_cell(cell) for cell in distinct[:_MAX_DISTINCT].to_pylist()}
        return {cell: number for cell, number in found.items() if number}

    @cached_property
    def unit(self) -> str:
        if self.is_typed_number or self.is_plain_numbers:
            return ""
        units = Counter(number.unit for number in map(numbers.parse_cell, self.examples) if number)
        unit, count = next((pair for pair in units.most_common() if pair[0]), ("", 0))
        is_symbol = not any(map(str.isalpha, unit))
        return unit if is_symbol or 2 * count > units.total() else ""

    @cached_property
    def date_readings(self) -> dict[str, dict[dates.Order, float]]:
        """The distinct dates among the cells."""
        if all(map(dates.is_date, self.types)):
            return {}
        unclear = pc.match_substring_regex(self.distinct, r"^\d{1,2}[-/.]\d{1,2}[-/.]")
        # The time of day says nothing about the order.
        days = pc.replace_substring_regex(self.distinct.filter(unclear), r",?[ T].*", "").unique()
        found = {cell: dates.readings(cell) for cell in days[:_MAX_DISTINCT].to_pylist()}
        return {cell: readings for cell, readings in found.items() if readings}

    @cached_property
    def lengths(self) -> Counter[int]:
        """How many of the first cells are lists of numbers of each length."""
        found: Counter[int] = Counter()
        for chunk in self.chunks[:: max(1, len(self.chunks) // 8)]:
            lists = vectors.as_lists(chunk.drop_null()[:_EXAMPLES])
            if lists.flatten().null_count <= len(lists.flatten()) / 2:
                found.update(filter(None, pc.list_value_length(lists).to_pylist()))
        return found

    @cached_property
    def holds(self) -> Holds:
        if not self.types:
            return "nothing"
        if any(map(cells.is_image_struct, self.types)) or self._has_image_bytes():
            return "images"
        if any(map(cells.is_number_list, self.types)):
            return "vectors" if self._has_one_length() else "other"
        if any(map(vectors.is_matrix, self.types)):
            is_long = min(self.lengths, default=0) >= _LEAST_EMBEDDING and len(self.lengths) == 1
            return "vectors" if is_long else "other"
        if self.is_conversation:
            return "words"
        if any(map(pa.types.is_nested, self.types)):
            return "other"
        if all(map(dates.is_date, self.types)):
            return "dates"
        if not len(self.text):
            return "nothing"
        if self.is_typed_number or self.is_plain_numbers:
            return "numbers"
        return self._holds_as_text([cell for cell in self.examples if not numbers.is_missing(cell)])

    def _holds_as_text(self, seen: list[str]) -> Holds:
        if not seen:
            return "words"
        if {cell.casefold() for cell in seen} <= {"true", "false"}:
            return "flags"
        plain = [cell[:2000] for cell in vectors.as_plain_text(self._example_cells).to_pylist()]
        is_bare = 2 * sum(bool(_FLOATS.fullmatch(it)) for it in plain) > len(seen)
        if self.is_elided or (is_bare and self._has_one_length()):
            return "vectors"
        if 2 * sum(map(_is_nested, plain)) > len(seen):
            if self.lengths:
                return "vectors" if self._has_one_length() else "other"
            if all(cell.endswith(("]", "}")) or len(cell) >= 2000 for cell in seen):
                return "other"
        if self.names_images and self._has_files(seen):
            return "images"
        seen = _below_captions(seen)
        as_numbers = sum(n.unit in ("", self.unit) for n in map(numbers.parse_cell, seen) if n)
        as_dates = sum(map(bool, map(dates.readings, seen)))
        typed = max(as_numbers, as_dates)
        if 2 * typed <= len(seen):
            return "words"
        if len(seen) - typed > max(typed > 2, _STRAY_SHARE * len(seen)):
            return "mixed"
        return "numbers" if as_numbers >= as_dates else "dates"

    @cached_property
    def is_conversation(self) -> bool:
        if not all(it == pa.string() or cells.is_list(it) for it in self.types):
            return False
        seen = self._example_cells.filter(pc.not_equal(self._example_cells, "[]"))
        lists = seen.filter(pc.starts_with(seen, "[")).to_pylist()
        return 2 * sum(bool(conversations.transcript(it)) for it in lists) > len(seen)

    @cached_property
    def names_images(self) -> bool:
        return 2 * sum(format_of(cell) == "image" for cell in self.examples) > len(self.examples)

    @property
    def is_integer_lists(self) -> bool:
        """Such lists are often tags or tokens, whose lengths agree by chance or by padding."""
        return all(cells.is_list(t) and pa.types.is_integer(t.value_type) for t in self.types)

    @property
    def is_annotation(self) -> bool:
        """Whether these lists look like boxes, colours or positions, and not like embeddings."""
        if self.is_elided or _VECTOR_NAME.search(self.name):
            return False
        [(length, _)] = self.lengths.most_common(1)
        return 1 < length < _LEAST_EMBEDDING or bool(_SHAPE_NAME.search(self.name))

    @cached_property
    def is_elided(self) -> bool:
        """Whether these are vectors that were printed with "..." for most of their numbers."""
        is_text = self.types == {pa.string()}
        return is_text and 2 * vectors.are_elided(self._example_cells).sum() > len(self.examples)

    def _has_one_length(self) -> bool:
        share = 0.75 if self.is_integer_lists else 0.5
        most = max(self.lengths.values(), default=0)
        return most > 0 and most >= share * self.lengths.total()

    def _has_image_bytes(self) -> bool:
        if not any(map(cells.is_binary, self.types)):
            return False
        chunks = (chunk for chunk in self.chunks if cells.is_binary(chunk.type))
        seen = [data for chunk in chunks for data in chunk.drop_null()[:8].to_pylist()]
        return 2 * sum(map(looks_like_image, seen)) > len(seen)

    def _has_files(self, seen: list[str]) -> bool:
        def exists(cell: str) -> bool:
            try:
                url = addresses.locate(cell, self.first_partition, is_named=False)
                if streams.is_local(url):
                    return Path(url).is_file()
                return streams.filesystem(url).isfile(url)
            except (OSError, ValueError):
                return False

        return any(map(exists, seen[:10]))

    def usual_spellings(self) -> tuple[str, ...]:
        """The commonest form of each category that is spelled in several ways."""
        counts: Counter[str] = Counter()
        for entry in self.text.value_counts()[:_MAX_DISTINCT].to_pylist():
            counts[cells.plain_category(entry["values"]) or ""] += entry["counts"]
        forms: dict[str, list[str]] = {}
        for category in sorted(counts, key=lambda c: (-counts[c], len(c), c.isupper(), c)):
            forms.setdefault(cells.category_key(category), []).append(category)
        return tuple(sorted(spellings[0] for spellings in forms.values() if len(spellings) > 1))
