"""Tell which stored words and sentences came from the erased items alone."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

ERASED = "[forgotten]"
_WORD = re.compile(r"\w+")
_QUOTED = re.compile(r'"([^"]*)"')
_VALUE = " = "  # stands between a column and a category in a table cluster's term


@dataclass(frozen=True)
class PrivateStrings:
    """A string is private if an erased item contains it and no remaining item does, in any run."""

    ids: Collection[str]  # of the erased items
    erased_rows: Callable[[], Iterator[pa.Table]]  # reads their content, a segment at a time
    remaining_rows: Callable[[], Iterator[pa.Table]]
    _is_private: dict[str, bool] = field(default_factory=dict)

    def private(self, strings: Iterable[str]) -> set[str]:
        """Select the private strings. Remaining items are read only until each is found."""
        forms = {it: _folded(it) for it in strings}
        new = set(forms.values()) - self._is_private.keys()
        unseen = {form for form in new if form and form in self._erased_text}
        segments = self.remaining_rows()
        while unseen and (rows := next(segments, None)) is not None:
            text = _folded(" ".join([*rows.column_names, *_strings(rows.columns)]))
            unseen = {form for form in unseen - set(text.split()) if form not in text}
        self._is_private.update({form: form in unseen for form in new})
        return {it for it, form in forms.items() if self._is_private[form]}

    def revealing(self, phrases: Iterable[str]) -> set[str]:
        """The phrases that are private, or have a private word."""
        parts = {it: [it.split(_VALUE)[-1].rstrip("…"), *_WORD.findall(it)] for it in phrases}
        private = self.private(part for some in parts.values() for part in some)
        return {it for it, some in parts.items() if private.intersection(some)}

    def without_ids(self, text: str) -> str:
        return self._id_pattern.sub(ERASED, text)

    def redacted(self, sentence: str) -> str:
        """Redact one of the product's own sentences, which put an item's words in quotes."""
        sentence = self.without_ids(sentence)
        for quoted in self.revealing(_QUOTED.findall(sentence)):
            sentence = sentence.replace(f'"{quoted}"', f'"{ERASED}"')
        return sentence

    def redacted_error(self, message: str) -> str:
        """Redact every private word, since a library's message may show an item in any way."""
        message = self.redacted(message)
        private = self.private(_WORD.findall(message))
        return _WORD.sub(lambda it: ERASED if it[0] in private else it[0], message)

    @cached_property
    def _erased_text(self) -> str:
        return _folded(" ".join(it for rows in self.erased_rows() for it in _strings(rows.columns)))

    @cached_property
    def _id_pattern(self) -> re.Pattern[str]:
        """A bare number in a sentence is a count or a row, and an id only in quotes."""
        patterns = [
            f'(?<="){it}(?=")' if it.isdigit() else rf"(?<!\w){re.escape(it)}(?!\w)"
            for it in sorted(self.ids, key=len, reverse=True)
        ]
        return re.compile("|".join(patterns) or "(?!)")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _strings(columns: Iterable[pa.ChunkedArray]) -> Iterator[str]:
    for column in columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_struct(column.type):
            yield from _strings(column.flatten())
        elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            yield from column.drop_null().to_pylist()
