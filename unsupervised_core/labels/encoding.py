"""Labels are stored as text. Encode them as the numeric targets that models need, and back.

How the labels are written often shows whether they are classes or quantities. They are classes if
a fifth or more are words, if any is written like 007, or if they are two whole numbers that repeat.
Fractions that hardly repeat are quantities. `predict.task_type` decides the other cases.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.labels.records import Task
from unsupervised_core.sources.columns import numbers
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.sources.columns.numbers import Mark
from unsupervised_core.types import Column, Doubles, Integers

MAX_CLASSES = 100_000  # distinct labels that one task holds; enough to show how all are written
_PLAIN_NUMBER = r"^-?\d{1,300}(\.\d+)?$"
_LEADING_ZERO = r"^0\d+$"  # No quantity is written 007.
_DECIMAL_POINT = r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$"  # The point of 1.250 may mark thousands.
_MAX_QUANTITY = 1e100  # Models square it, and add up many.
_MAX_WORD_SHARE = 0.2  # Among more words than this, a number is just another name.


@dataclass(frozen=True)
class ClassEncoder:
    """Numbers the classes in the order of their names."""

    names: pa.Array

    def encode(self, labels: pa.Array) -> Doubles:
        return np.asarray(pc.index_in(labels, self.names).cast(pa.float64()), np.float64)

    def decode(self, targets: Doubles) -> pa.Array:
        return self.names.take(targets.astype(np.int64))

    def first_error(self, labels: pa.Array) -> str | None:
        return None


@dataclass(frozen=True)
class QuantityEncoder:
    """Parses quantities. A missing value such as NA, or a word, becomes NaN."""

    decimal: Mark | None = None
    unit: str = ""
    is_strict: bool = True  # whether a word is an error

    def encode(self, labels: pa.Array) -> Doubles:
        values = self._parse(labels).values
        return np.where(np.abs(values) <= _MAX_QUANTITY, values, np.nan)

    def decode(self, targets: Doubles) -> pa.Array:
        return pa.array(targets, pa.float64())

    def first_error(self, labels: pa.Array) -> str | None:
        """A message about the first label that is neither a number nor a missing value."""
        if not self.is_strict:
            return None
        parsed = self._parse(labels)
        if not (rows := [*parsed.faults, *np.flatnonzero(np.abs(parsed.values) > _MAX_QUANTITY)]):
            return None
        label = labels[rows[0]].as_py()
        if (number := numbers.parse_cell(label)) and number.is_ambiguous and not self.decimal:
            return (
                f"The label {quoted(label)} may have a decimal or a thousands comma. "
                "Say which with --decimal , or --decimal ."
            )
        return (
            f"The label {quoted(label)} is not a number{f' of {self.unit}' * bool(self.unit)}, "
            "and the labels are taken for quantities. Correct it, or give --task classes."
        )

    def lenient(self) -> QuantityEncoder:
        """For a first look at the labels, before the user is asked about a word or a comma."""
        return QuantityEncoder(self.decimal or ".", self.unit, is_strict=False)

    def _parse(self, labels: pa.Array) -> numbers.Parsed:
        return numbers.parse(labels, Column("label", "number", self.decimal, self.unit))


TargetEncoder: TypeAlias = ClassEncoder | QuantityEncoder


@dataclass(frozen=True)
class LabelProfile:
    """What the distinct labels show by the way they are written."""

    encoder: QuantityEncoder  # how to read them, if they are quantities
    values: Doubles  # of the labels that are numbers
    counts: Integers  # how often each of those was given
    are_names: bool  # Many are words, or one is written like 007.
    has_collisions: bool  # such as 1.1 and 1.10, which would be one quantity

    @classmethod
    def of(cls, labels: pa.Array, counts: Integers, decimal: Mark | None) -> LabelProfile:
        unusual = np.flatnonzero(~np.asarray(pc.match_substring_regex(labels, _PLAIN_NUMBER)))
        texts = zip(unusual.tolist(), labels.take(unusual).to_pylist(), strict=True)
        read = {at: numbers.parse_cell(it) for at, it in texts if not numbers.is_missing(it)}
        unit = next((it.unit for it in read.values() if it and it.unit), "")
        units = "", unit.casefold()
        words = [row for row, it in read.items() if not it or it.unit.casefold() not in units]
        marks = numbers.marks_shown(filter(None, read.values()))
        if _any_matches(labels, _DECIMAL_POINT):
            marks.add(".")
        encoder = QuantityEncoder(decimal or (marks.pop() if len(marks) == 1 else None), unit)
        values = encoder.lenient().encode(labels)
        values[words] = np.nan
        is_number, word_count = ~np.isnan(values), counts[words].sum()
        plain = np.delete(values, unusual)
        fractions = plain[plain % 1 > 0]
        has_many_words = word_count >= _MAX_WORD_SHARE * (counts[is_number].sum() + word_count)
        are_names = bool(has_many_words or _any_matches(labels, _LEADING_ZERO))
        has_collisions = len(np.unique(fractions)) < len(fractions)
        return cls(encoder, values[is_number], counts[is_number], are_names, has_collisions)

    @property
    def are_integers(self) -> bool:
        return bool((self.values == np.round(self.values)).all())

    @property
    def repeats(self) -> float:
        """How often the average number was given."""
        return float(self.counts.sum() / max(1, len(self.counts)))

    @property
    def task(self) -> Task | None:
        """None where the way they are written leaves it open."""
        if self.are_names:
            return "classes"
        if self.are_integers:
            is_flag = self.repeats >= 2 or np.abs(self.values).max() <= 2
            return "classes" if len(set(self.values)) <= 2 and is_flag else None
        # 1.1 and 1.2 may number the sections of a catalogue.
        return None if self.repeats >= 2 or self.has_collisions else "quantities"

    def question(self) -> InputError:
        low, high = self.values.min(), self.values.max()
        return InputError(
            f"The labels are numbers from {low:,.10g} to {high:,.10g}, {len(self.values):,} of "
            "them distinct, which could be class codes or quantities. Say which with "
            "--task classes or --task quantities."
        )


def _any_matches(labels: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(labels, pattern)).as_py())
