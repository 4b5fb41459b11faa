"""The numbers and dates that set each cluster of table rows apart, in the columns' own units.

A column's score is the distance from the cluster's median to the overall mean, in standard
deviations. Far outliers are left out of that mean and deviation. A term gives the direction and the
median: "high wage ≈ 270".
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.modalities.traits import LEAST_SCORE, Trait
from unsupervised_core.types import Integers

_TAIL_SHARE = 0.05  # of the rows at each end of a column, outside its bulk
_CANDIDATES = 12  # columns for each cluster
_YEAR = 31_556_952  # seconds
_LAST_DATE = 253_402_300_799
# Below and above the rest, by whether the column is a date and whether there are just two groups.
_DIRECTIONS = {
    (False, False): ("low", "high"),
    (False, True): ("lower", "higher"),
    (True, False): ("early", "late"),
    (True, True): ("earlier", "later"),
}


def number_traits(
    matrix: NDArray[np.float64], starts: Integers, columns: Sequence[tuple[str, str, bool]]
) -> list[list[Trait]]:
    """Rank the columns, each a (name, unit, is a date), of (n, d) rows that are sorted by cluster.

    Cluster i has the rows from `starts[i]` to `starts[i + 1]`. A gap is NaN.
    """
    masked = np.ma.masked_invalid(np.where(_is_outlier(matrix), np.nan, matrix))
    means, spreads = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
    is_constant = (masked.max(axis=0) - masked.min(axis=0)).filled(0) == 0
    spreads[is_constant] = 0  # Rounding gives a constant a spread.
    ranked = []
    for rows in np.split(matrix, starts[1:-1]):
        known = np.count_nonzero(~np.isnan(rows), axis=0)
        usable = np.flatnonzero((known > 0) & (known >= len(rows) / 2) & (spreads > 0))
        medians = np.sort(rows, axis=0)[known[usable] // 2, usable]
        shifts = (medians - means[usable]) / spreads[usable]
        traits = []
        for at in np.argsort(-np.abs(shifts), kind="stable")[:_CANDIDATES]:
            column, shift = columns[usable[at]], float(shifts[at])
            if abs(shift) >= LEAST_SCORE:
                direction = _DIRECTIONS[column[2], len(starts) == 3][shift > 0]
                traits.append(_number(column, direction, medians[at], spreads[usable[at]], shift))
        ranked.append(traits)
    return ranked


def _is_outlier(matrix: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Values so far from a column's bulk that they alone would set its mean and deviation."""
    last = np.maximum(np.count_nonzero(~np.isnan(matrix), axis=0) - 1, 0)
    ends = (last * _TAIL_SHARE).astype(int)
    low, high = np.take_along_axis(np.sort(matrix, axis=0), np.array([ends, last - ends]), axis=0)
    return (low < high) & ((matrix < 2 * low - high) | (matrix > 2 * high - low))


def _number(
    column: tuple[str, str, bool], direction: str, value: float, spread: float, shift: float
) -> Trait:
    """The value to a precision that suits the column's spread."""
    name, unit, is_date = column
    claim, step = f"{direction} {name}", 10 ** math.floor(math.log10(spread / 2))
    if is_date:
        # The characters of an ISO date up to its month, its day or its minute.
        shown = 7 if spread > _YEAR / 2 else 10 if spread > _YEAR / 200 else 16
        step = {7: _YEAR / 12, 10: 86_400, 16: 60}[shown]
    elif value:  # Beside a vast outlier, the others would all round to nothing.
        step = min(step, 10 ** math.floor(math.log10(max(abs(value), step / 1000))))

    def spell(it: float) -> str:
        if is_date:
            moment = datetime.fromtimestamp(np.clip(it, -_LAST_DATE / 5, _LAST_DATE), UTC)
            return f"{claim} ≈ {moment.isoformat(' ')[:shown]}"
        rounded = round(it / step) * step + 0.0
        grouping = "," if abs(rounded) >= 10_000 else ""  # which would look odd in a year
        return f"{claim} ≈ {rounded:{grouping}.12g} {unit}".rstrip()

    steps = min(10, max(1, round(spread / 8 / step)))
    nearby = tuple(spell(value + step * it) for it in range(-steps, steps + 1))
    return Trait(spell(value), abs(shift), frozenset([name]), nearby, claim)
