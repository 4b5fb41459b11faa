"""Labels are text, and models work on numbers. This reads them, and needs no Dask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.sources.columns import numbers
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.sources.columns.numbers import Mark
from unsupervised_core.store.predictions import Task
from unsupervised_core.types import Column

_PLAIN = r"^-?\d{1,300}(\.\d+)?$"
_CODE = r"^0\d+$"  # No quantity is written 007.
_POINTED = r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$"  # Unlike that of 1.250, this point is decimal.
_LARGEST = 1e100  # Models square it, and add up many.
_STRAY_WORDS = 0.2  # Among more words than this share, a number is just another name.


@dataclass(frozen=True)
class Names:
    """Classes, numbered in the order of their names."""

    names: pa.Array

    def targets(self, labels: pa.Array) -> NDArray[np.float64]:
        return np.asarray(pc.index_in(labels, self.names).cast(pa.float64()), np.float64)

    def labels(self, targets: NDArray[np.float64]) -> pa.Array:
        return self.names.take(targets.astype(np.int64))

    def fault(self, labels: pa.Array) -> str | None:
        return None


@dataclass(frozen=True)
class Numbers:
    """Quantities. A gap such as NA, or a word, is NaN."""

    decimal: Mark | None = None
    unit: str = ""
    is_strict: bool = True  # whether a word is a fault

    def targets(self, labels: pa.Array) -> NDArray[np.float64]:
        values = self._parse(labels).values
        return np.where(np.abs(values) <= _LARGEST, values, np.nan)

    def labels(self, targets: NDArray[np.float64]) -> pa.Array:
        return pa.array(targets, pa.float64())

    def fault(self, labels: pa.Array) -> str | None:
        """Why the first label that is neither a number nor a gap is not."""
        if not self.is_strict:
            return None
        parsed = self._parse(labels)
        for row in [*parsed.faults, *np.flatnonzero(np.abs(parsed.values) > _LARGEST)][:1]:
            label = labels[row].as_py()
            if (number := numbers.written(label)) and number.is_ambiguous and not self.decimal:
                return (
                    f"The label {quoted(label)} may have a decimal or a thousands comma. "
                    "Say which with --decimal , or --decimal ."
                )
            return (
                f"The label {quoted(label)} is not a number{f' of {self.unit}' * bool(self.unit)}, "
                "and the labels are taken for quantities. Correct it, or give --task classes."
            )
        return None

    def lenient(self) -> Numbers:
        """For a first look, before anybody is asked about a word or a comma."""
        return Numbers(self.decimal or ".", self.unit, is_strict=False)

    def _parse(self, labels: pa.Array) -> numbers.Parsed:
        return numbers.parse(labels, Column("label", "number", self.decimal, self.unit))


Codebook: TypeAlias = Names | Numbers


@dataclass(frozen=True)
class Spelling:
    """What the distinct labels show by how they are written."""

    numbers: Numbers  # how to read them, if they are quantities
    values: NDArray[np.float64]  # of those that are numbers
    counts: NDArray[np.int64]  # how often each of those was given
    is_wordy: bool
    has_codes: bool
    has_twins: bool  # such as 1.1 and 1.10, which as quantities would be one

    @classmethod
    def of(cls, labels: pa.Array, counts: NDArray[np.int64], decimal: Mark | None) -> Spelling:
        fancy = np.flatnonzero(~np.asarray(pc.match_substring_regex(labels, _PLAIN)))
        texts = zip(fancy.tolist(), labels.take(fancy).to_pylist(), strict=True)
        read = {row: numbers.written(text) for row, text in texts if not numbers.is_gap(text)}
        unit = next((it.unit for it in read.values() if it and it.unit), "")
        units = "", unit.casefold()
        words = [row for row, it in read.items() if not it or it.unit.casefold() not in units]
        marks = numbers.marks_shown(filter(None, read.values()))
        if _any_is(labels, _POINTED):
            marks.add(".")
        book = Numbers(decimal or (marks.pop() if len(marks) == 1 else None), unit)
        values = book.lenient().targets(labels)
        values[words] = np.nan
        known, strays = ~np.isnan(values), counts[words].sum()
        is_wordy = bool(strays >= _STRAY_WORDS * (counts[known].sum() + strays))
        plain = np.delete(values, fancy)
        fractions = plain[plain % 1 > 0]
        has_twins = len(np.unique(fractions)) < len(fractions)
        return cls(book, values[known], counts[known], is_wordy, _any_is(labels, _CODE), has_twins)

    @property
    def is_whole(self) -> bool:
        return bool((self.values == np.round(self.values)).all())

    @property
    def is_numbering(self) -> bool:
        """Whether the numbers are at least a third of those from 0 to the highest."""
        return bool(self.values.min() >= 0 and self.values.max() < 3 * len(self.values))

    @property
    def repeats(self) -> float:
        """Labels for each distinct number."""
        return float(self.counts.sum() / max(1, len(self.counts)))

    @property
    def task(self) -> Task | None:
        """None where the spelling leaves it open."""
        if self.is_wordy or self.has_codes:
            return "classes"
        if self.is_whole:
            is_flag = self.repeats >= 2 or np.abs(self.values).max() <= 2
            return "classes" if len(set(self.values)) <= 2 and is_flag else None
        # 1.1 and 1.2 may number the sections of a catalogue.
        return None if self.repeats >= 2 or self.has_twins else "quantities"

    def question(self) -> InputError:
        low, high = self.values.min(), self.values.max()
        return InputError(
            f"The labels are numbers from {low:,.10g} to {high:,.10g}, {len(self.values):,} of "
            "them distinct, which could be class codes or quantities. Say which with "
            "--task classes or --task quantities."
        )


def _any_is(labels: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(labels, pattern)).as_py())
