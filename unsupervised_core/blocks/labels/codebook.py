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
from unsupervised_core.store.predictions import Task
from unsupervised_core.types import Column

_PLAIN = r"^-?\d{1,300}(\.\d+)?$"
_CODE = r"^0\d+$"  # No quantity is written 007.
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

    decimal: numbers.Mark | None = None
    unit: str = ""
    is_strict: bool = True  # whether a word is a fault

    def targets(self, labels: pa.Array) -> NDArray[np.float64]:
        values = self._parse(labels).values
        return np.where(np.isfinite(values), values, np.nan)

    def labels(self, targets: NDArray[np.float64]) -> pa.Array:
        return pa.array(targets, pa.float64())

    def fault(self, labels: pa.Array) -> str | None:
        """Why the first label that is neither a number nor a gap is not."""
        if not self.is_strict:
            return None
        parsed = self._parse(labels)
        for row in [*parsed.faults, *np.flatnonzero(np.isinf(parsed.values))][:1]:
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

    @classmethod
    def of(
        cls, labels: pa.Array, counts: NDArray[np.int64], decimal: numbers.Mark | None
    ) -> Spelling:
        fancy = np.flatnonzero(~np.asarray(pc.match_substring_regex(labels, _PLAIN)))
        texts = dict(zip(fancy.tolist(), labels.take(fancy).to_pylist(), strict=True))
        read = {row: numbers.written(it) for row, it in texts.items() if not numbers.is_gap(it)}
        written = {row: it for row, it in read.items() if it}
        units = [it.unit for it in written.values() if it.unit]
        unit = units[0] if units else ""
        words = [
            row
            for row, it in read.items()
            if not it or it.unit.casefold() not in ("", unit.casefold())
        ]
        marks = numbers.marks_shown(written.values())
        if pc.any(pc.match_substring_regex(labels, r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$")).as_py():
            marks.add(".")
        book = Numbers(decimal or (marks.pop() if len(marks) == 1 else None), unit)
        values = Numbers(book.decimal or ".", unit).targets(labels)
        values[words] = np.nan
        known = ~np.isnan(values)
        return cls(
            book,
            values[known],
            counts[known],
            is_wordy=bool(
                counts[words].sum() >= _STRAY_WORDS * (counts[known].sum() + counts[words].sum())
            ),
            has_codes=bool(pc.any(pc.match_substring_regex(labels, _CODE)).as_py()),
        )

    @property
    def is_whole(self) -> bool:
        return bool((self.values == np.round(self.values)).all())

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
            is_binary = len(set(self.values)) <= 2 and (
                self.repeats >= 2 or max(abs(self.values)) <= 2
            )
            return "classes" if is_binary else None
        # 1.1 and 1.2 may number the sections of a catalogue.
        return None if self.repeats >= 2 and not self.numbers.unit else "quantities"

    def question(self) -> InputError:
        low, high = self.values.min(), self.values.max()
        return InputError(
            f"The labels are numbers from {low:,.10g} to {high:,.10g}, {len(self.values):,} of "
            "them distinct, which could be class codes or quantities. Say which with "
            "--task classes or --task quantities."
        )
