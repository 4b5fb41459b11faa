"""Scales a column of numbers so that neither skew nor a few absurd values decide the clusters.

k-means takes a column for groups of equal variance. A column that looks like that is standardised
and nothing more. For any other, these steps lead there, in this order:

1. A code for a missing value, such as 9999, becomes a gap.
2. Heavy tails are compressed by the inverse hyperbolic sine, a logarithm that also takes zero and
   negative values (Burbidge, Magee and Robb, 1988).
3. The mean and standard deviation are those of the bulk, without the values far outside it.
4. A far group keeps its distance, up to as much variance as the bulk has. Lone far values, and
   those that only a later run brings, are winsorised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unsupervised_core.types import Doubles, Integers

# A code is a repeated value among the few most extreme, which a wide gap parts from the others.
MAX_CODES = 3  # at each end
MAX_CODE_SHARE = 0.2  # of the rows; a commoner value is a group of its own, unless it is all nines
# That gap exceeds the distance from the middle of the other distinct values to their end. A few
# values lie far apart by chance, so for n of them it must be this over n times as wide.
CODE_GAP = 150
NINES = np.outer([-1, 1], 10.0 ** np.arange(3, 13) - 1).ravel()

BULK = (0.05, 0.95)  # quantiles; a value is far if it lies their distance beyond them
FEW_ROWS = 20  # in which those quantiles are the extremes, and no tail can be told from a group
GROUP_VALUES = 5  # distinct far values that make a group, if they span no more than the bulk
WINSOR_LIMIT = 2.0  # standard deviations past the last ordinary value, so outliers stay in sight

# The transform is fitted to these quantiles, which a few absurd values don't move.
QUANTILES = np.linspace(0.02, 0.98, 200)
MILD_SKEW, MILD_KURTOSIS = 0.75, 3.5  # of those quantiles; the normal distribution has 0 and 2.5
KNEES = (0.02, 0.2, 0.5, 0.8)  # quantiles of the distance from the origin
GROUP_COUNTS, EM_STEPS = (1, 2, 3, 4, 6), 8
MIN_GAIN = 0.03  # in log-likelihood a row; mixtures of normal groups gain up to about 0.01


@dataclass(frozen=True)
class Scale:
    """A rising map from a column's values to coordinates. By default it only standardises."""

    mean: float
    spread: float
    codes: Sequence[float] = ()
    asinh: Sequence[float] = ()  # the origin, and the distance from it at which the curve bends
    # The rest is in standard deviations, rounded outwards so that no row's value is stored.
    bulk: tuple[float, float] = (0, 0)
    groups: tuple[float, float] | None = None  # the same range, widened to hold the far groups
    slope: float = 1.0  # between the two

    def is_code(self, values: Doubles) -> np.ndarray:
        found = np.isin(values, self.codes)
        if self.groups:
            scores, (low, high) = self._standardised(values), self.groups
            is_far = (scores < low - WINSOR_LIMIT) | (scores > high + WINSOR_LIMIT)
            found[is_far] |= np.isin(values[is_far], NINES)
        return found

    def encode(self, values: Doubles) -> Doubles:
        scores = self._standardised(values)
        if not self.groups:
            return scores
        excess = scores - scores.clip(*self.groups)
        beyond = np.sign(excess) * WINSOR_LIMIT * (1 - 1 / (1 + np.abs(excess) / WINSOR_LIMIT))
        return np.where(np.isinf(values), values, self._shrunk(scores.clip(*self.groups)) + beyond)

    def decode(self, scores: Doubles) -> Doubles:
        if self.groups:
            inside = scores.clip(*self._shrunk(np.array(self.groups)).tolist())
            share = np.minimum(np.abs(scores - inside) / WINSOR_LIMIT, 1 - np.finfo("f4").eps)
            excess = np.sign(scores - inside) * WINSOR_LIMIT * share / (1 - share)
            scores = inside.clip(*self.bulk) + (inside - inside.clip(*self.bulk)) / self.slope
            scores = scores + excess
        with np.errstate(over="ignore"):
            values = scores * self.spread + self.mean
            return np.sinh(values) * self.asinh[1] + self.asinh[0] if self.asinh else values

    def _standardised(self, values: Doubles) -> Doubles:
        return (_compressed(values, self.asinh) - self.mean) / self.spread

    def _shrunk(self, scores: Doubles) -> Doubles:
        inside = scores.clip(*self.bulk)
        return inside + (scores - inside) * self.slope


def fit(values: Doubles) -> Scale:
    """Fit to finite values, of which there is at least one."""
    levels, counts = np.unique(values, return_counts=True)
    is_code = _codes(levels, counts) | _codes(-levels[::-1], counts[::-1])[::-1]
    codes, levels, counts = levels[is_code].tolist(), levels[~is_code], counts[~is_code]
    asinh = _best_asinh(levels, counts)
    levels = _compressed(levels, asinh)

    low, high = _bulk(levels, counts)
    width = high - low
    is_near = (low - width <= levels) & (levels <= high + width)
    is_kept = is_near | _is_in_group(levels, width)
    scale = Scale(*_moments(levels[is_near], counts[is_near]), codes, asinh)

    scores = (levels - scale.mean) / scale.spread
    bulk, groups = (
        (float(np.floor(2 * it[0]) / 2), float(np.ceil(2 * it[-1]) / 2))
        for it in (scores[is_near], scores[is_kept])
    )
    excess = (scores - scores.clip(*bulk))[is_kept]
    weight = np.hypot(*_moments(excess, counts[is_kept])) if excess.any() else 0
    return replace(scale, bulk=bulk, groups=groups, slope=float(1 / max(1, weight)))


def _compressed(values: Doubles, asinh: Sequence[float]) -> Doubles:
    return np.arcsinh((values - asinh[0]) / asinh[1]) if asinh else values


def _moments(levels: Doubles, counts: Integers) -> tuple[float, float]:
    peak = float(np.abs(levels).max())  # squares of the raw values could overflow
    if levels[0] == levels[-1]:
        return float(levels[0]), peak or 1.0
    mean = np.average(levels / peak, weights=counts)
    return mean * peak, np.average((levels / peak - mean) ** 2, weights=counts) ** 0.5 * peak


def _codes(levels: Doubles, counts: Integers) -> np.ndarray:
    """Which of the greatest of these sorted, distinct values are codes. Zero never is."""
    is_shared = (counts > 1) & (counts <= MAX_CODE_SHARE * counts.sum()) & (levels != 0)
    for first in range(max(2, len(levels) - MAX_CODES), len(levels)):
        edge = levels[first - 1]
        half_range = edge - (levels[first // 2] / 2 + levels[(first - 1) // 2] / 2)
        if levels[first] - edge > half_range * max(1, CODE_GAP / first):
            return (levels > edge) & (is_shared | np.isin(levels, NINES))
    return np.zeros(len(levels), bool)


def _without_spike(levels: Doubles, counts: Integers) -> tuple[Doubles, Integers]:
    """Leave out the commonest value, which may be the zero of a zero-inflated column."""
    kept = (np.arange(len(levels)) != counts.argmax()) | (counts <= BULK[0] * counts.sum())
    return (levels[kept], counts[kept]) if kept.any() else (levels, counts)


def _bulk(levels: Doubles, counts: Integers) -> tuple[float, float]:
    if counts.sum() <= FEW_ROWS:
        return levels[0], levels[-1]
    ends = [
        np.quantile(values, BULK, weights=weights, method="inverted_cdf")
        for values, weights in ((levels, counts), _without_spike(levels, counts))
    ]
    return np.min(ends), np.max(ends)


def _is_in_group(levels: Doubles, width: float) -> np.ndarray:
    found, last = np.zeros(len(levels), bool), GROUP_VALUES - 1
    starts = np.flatnonzero(levels[last:] - levels[:-last] <= width)
    found[starts] = found[starts + last] = True
    return found


def _best_asinh(levels: Doubles, counts: Integers) -> tuple[float, ...]:
    """The transform under which the column is likeliest as a Gaussian mixture of equal variances.

    Under a single Gaussian, as in Box-Cox, the best transform would close the gaps between groups.
    """
    levels, counts = _without_spike(levels, counts)
    if counts.sum() <= FEW_ROWS or len(levels) < GROUP_VALUES:
        return ()
    # Mid-distribution quantiles spread ties out, so that counts have a density too.
    points = np.interp(QUANTILES, (counts.cumsum() - counts / 2) / counts.sum(), levels)
    mean, spread = _moments(points, np.ones(len(points), np.int64))
    scores = (points - mean) / spread
    if abs(np.mean(scores**3)) < MILD_SKEW and np.mean(scores**4) < MILD_KURTOSIS:
        return ()
    candidates = []
    for origin in (0, points[0], np.median(points), points[-1]):
        distances = np.abs(points - origin)
        knees = 2 ** np.round(np.log2(np.quantile(distances[distances > 0], KNEES)))
        candidates += [(np.round(4 * origin / knee) * knee / 4, knee) for knee in knees]
    origins, knees = np.array(candidates).T[..., None]
    curves = np.vstack([scores, np.arcsinh((points - origins) / knees)])
    log_slopes = np.log(spread / np.hypot(points - origins, knees)).mean(axis=1)
    plain, *bent = np.max([_likelihoods(curves, count) for count in GROUP_COUNTS], axis=0)
    gains = bent + log_slopes - plain
    by_chance = np.log(counts.sum()) / counts.sum()  # BIC's price for two parameters
    return candidates[gains.argmax()] if gains.max() > MIN_GAIN + by_chance else ()


def _likelihoods(rows: Doubles, count: int) -> Doubles:
    """Fit `count` Gaussians of one variance to each row by EM. Give the mean log-likelihood.

    Each point counts under its own Gaussian alone, as in k-means. Otherwise overlapping Gaussians
    could pass for any skewed shape.
    """
    rows = rows - rows.mean(axis=1, keepdims=True)
    points, each = rows[:, None], np.arange(len(rows))  # (rows, 1, points)
    means = points[..., [points.shape[2] // 2]]  # (rows, components, 1)
    for _ in range(count - 1):  # farthest-point seeding, which finds the small far groups
        farthest = np.abs(points - means).min(axis=1).argmax(axis=1)
        means = np.concatenate([means, rows[each, farthest][:, None, None]], axis=1)
    squares = (points - means) ** 2
    variance, shares = squares.min(axis=1, keepdims=True).mean(axis=2, keepdims=True), 1 / count
    for _ in range(EM_STEPS):
        variance = np.maximum(variance, np.finfo(np.float64).eps ** 2)
        densities = shares * np.exp(-squares / (2 * variance)) / np.sqrt(variance) + 1e-300
        members = densities / densities.sum(axis=1, keepdims=True)
        shares = members.mean(axis=2, keepdims=True)
        means = (members * points).mean(axis=2, keepdims=True) / shares
        squares = (points - means) ** 2
        variance = (members * squares).sum(axis=(1, 2), keepdims=True) / points.shape[2]
    return np.log(densities.max(axis=1)).mean(axis=1)
