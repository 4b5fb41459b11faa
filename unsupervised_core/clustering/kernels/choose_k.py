"""Choose the number of clusters from a sample, by the silhouette (Rousseeuw, 1987).

k-means is fitted to the distinct rows for each of `CANDIDATE_COUNTS`. A fit's *score* is its mean
silhouette, less that of normal noise with the same covariance. The first rule that applies decides:

1. Groups with empty space between them (see `separation`) are the clusters, however uneven their
   sizes, if they are at least as many as the best score has.
2. If no fit clearly beats the `null_models`, the data has no structure and is only halved.
3. If the best number is large, and half as many or fewer nearly reach its score, the fewest that
   do are taken.
4. Otherwise the best score wins, after a search between the candidates beside it.

If one cluster then holds nearly all rows, the choice is made again inside it, so that a few
outliers hide nothing. Last, a cluster is added for each row whose many copies would take one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from unsupervised_core.clustering.kernels.centroids import (
    Centroids,
    in_metric,
    robust_centre,
    winners,
)
from unsupervised_core.clustering.kernels.kmeans import QuickKMeans
from unsupervised_core.clustering.kernels.null_models import (
    normal_like,
    unimodal_like,
    without_independent_categories,
)
from unsupervised_core.clustering.kernels.repeated_rows import count_rows, own_centroids
from unsupervised_core.clustering.kernels.separation import separated_groups
from unsupervised_core.clustering.kernels.silhouette import group_means, silhouette
from unsupervised_core.types import Integers, Metric, Reals

CANDIDATE_COUNTS = (2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256)
_BASELINES = (2, 3, 6, 16, 64, 256)  # the null model's silhouette is smooth in between
_SEPARATION_ROWS = 3  # a fit with fewer rows a cluster says nothing of empty space
_DIRECTION_STEPS = 2**18
# Data has structure if its silhouette exceeds the baseline by this share, and by what chance adds.
_CLEAR, _CHANCE, _CHANCE_SHARE = 0.1, 0.3, 2
_CLEAR_OF_MARGINALS = 0.03  # Noise with the data's own marginals is a closer model of it.
# Beyond so many clusters, twice as many to look through must buy more than the rest of this share.
_MANY, _PLATEAU = 32, 0.85
_FEW_ROWS = 16  # So must clusters smaller than this, such as each mix of a table's categories.
# A few far rows beside one cluster of this share score almost 1, whatever that cluster holds.
_DOMINANT, _MAX_DEPTH = 0.9, 3
# The sparse tail of a single cluster falls apart by chance, into groups no larger than both.
_TAIL_ROWS, _TAIL_SHARE = 8, 0.01

ToSphere = Callable[[Reals], Reals]  # onto the sphere on which rows lie under cosine


@dataclass(frozen=True)
class ChoiceOfK:
    """A number of clusters, and the evidence."""

    count: int
    trials: dict[int, tuple[float, float]] = field(default_factory=dict)  # by k: score, silhouette
    # The means of groups with empty space between them. A fit that starts anywhere else might
    # rather halve a large group than keep a small one.
    means: Reals | None = None
    has_structure: bool = True


def choose_k(sample: Reals, metric: Metric, seed: int, most_rows: int | None = None) -> ChoiceOfK:
    """Find the number of clusters whose silhouette most exceeds that of the null model."""
    found = _choose_among_distinct(sample, metric, seed, most_rows)
    rest = without_independent_categories(sample) if found.has_structure else None
    if rest is None:
        return found
    if rest.size and _choose_among_distinct(rest, metric, seed, most_rows).has_structure:
        return found
    return ChoiceOfK(2, found.trials if 2 in found.trials else {}, has_structure=False)


def _choose_among_distinct(
    sample: Reals, metric: Metric, seed: int, most_rows: int | None
) -> ChoiceOfK:
    rows = in_metric(sample, metric)
    if metric == "cosine":  # Multiples of one row differ in their last bits once normalised.
        rows = np.rint(rows * _DIRECTION_STEPS) / _DIRECTION_STEPS
    # Copies lie at distance 0, so they would all vote for a cluster of their own.
    rows, counts = count_rows(rows)
    if len(rows) <= min(np.median(counts), CANDIDATE_COUNTS[-1]):
        return ChoiceOfK(len(rows))
    if most_rows and len(rows) > most_rows:
        rows, counts = _fewer(rows, counts, most_rows)
    centre = robust_centre(rows).astype(np.float64)
    unit = float(np.abs(rows - centre).max())

    def in_own_units(points: Reals) -> Reals:
        return in_metric(points * unit + centre, metric)

    def scaled(points: Reals) -> Reals:
        return ((points - centre) / unit).astype(np.float32)

    points = scaled(rows)
    found = _choose(points, lambda it: scaled(in_own_units(it)), seed, 0)
    found = _with_copies(found, points, counts, seed)
    if found.means is None:
        return found
    return replace(found, means=in_own_units(found.means).astype(rows.dtype))


def _fewer(rows: Reals, counts: Integers, most: int) -> tuple[Reals, Integers]:
    """Rows at even steps, and the most repeated ones with their counts scaled to match."""
    kept = np.arange(most) * len(rows) // most
    kept = np.union1d(kept, np.argsort(-counts, kind="stable")[: CANDIDATE_COUNTS[-1]])
    return rows[kept], -(-counts[kept] * most // len(rows))


def _with_copies(choice: ChoiceOfK, rows: Reals, counts: Integers, seed: int) -> ChoiceOfK:
    """Add a cluster for each row whose copies would otherwise take one from the other rows."""
    if counts.max() == counts.min():
        return choice
    if choice.means is None:
        labels = QuickKMeans(rows, seed).labels(choice.count)
    else:
        labels = winners(rows, Centroids(choice.means, "euclidean"))[0].astype(np.int64)
    labels = np.unique(labels, return_inverse=True)[1]
    more = own_centroids(rows, counts, labels, group_means(rows, labels))[
        : CANDIDATE_COUNTS[-1] - choice.count
    ]
    means = None if choice.means is None else np.concatenate([choice.means, more])
    trials = {count + len(more): it for count, it in choice.trials.items()}
    return replace(choice, count=choice.count + len(more), trials=trials, means=means)


def _choose(rows: Reals, project: ToSphere, seed: int, depth: int) -> ChoiceOfK:
    candidates = [count for count in CANDIDATE_COUNTS if 2 * count <= len(rows)]
    if not candidates:
        return ChoiceOfK(1)
    rows = rows[np.random.default_rng([seed, 3]).permutation(len(rows))]
    trials = _Trials(rows, seed, candidates[-1])
    for count in candidates:
        trials.fit(count)
    separated = _stable_separated_groups(rows, [trials.labels[count] for count in candidates])
    if (found := int(separated.max()) + 1) > 1:
        trials.record(found, separated)
    # Groups that lie apart all count, even where a coarser view of them scores higher.
    if found >= trials.best():
        choice = ChoiceOfK(found, trials.trials, group_means(rows, separated))
    elif trials.has_structure(project):
        choice = ChoiceOfK(trials.plateau() or trials.climb(), trials.trials)
    elif found > 1:
        choice = ChoiceOfK(found, trials.trials, group_means(rows, separated))
    else:
        # Two halves say more of data without structure than one whole, and claim the least.
        return ChoiceOfK(1 if depth else 2, trials.trials, has_structure=False)
    return _choose_inside_largest(rows, trials.labels[choice.count], choice, project, seed, depth)


def _choose_inside_largest(
    rows: Reals, labels: Integers, choice: ChoiceOfK, project: ToSphere, seed: int, depth: int
) -> ChoiceOfK:
    """Choose again within a cluster that holds nearly all rows."""
    sizes = np.bincount(labels)
    if sizes.max() < _DOMINANT * len(rows) or depth == _MAX_DEPTH:
        return choice
    inner = _choose(rows[labels == sizes.argmax()], project, seed, depth + 1)
    if inner.count == 1:
        if np.sort(sizes)[:-1].max(initial=0) <= min(_TAIL_ROWS, _TAIL_SHARE * len(rows)):
            return ChoiceOfK(1 if depth else 2, choice.trials, has_structure=False)
        return choice
    more, means = choice.count - 1, None
    if choice.means is not None and inner.means is not None:
        means = np.concatenate([np.delete(choice.means, sizes.argmax(), axis=0), inner.means])
    return ChoiceOfK(inner.count + more, {k + more: it for k, it in inner.trials.items()}, means)


class _Trials:
    """Fits of several sizes to the same rows, and their scores."""

    def __init__(self, rows: Reals, seed: int, most: int) -> None:
        self.rows, self.quick_fits, self.seed = rows, QuickKMeans(rows, seed), seed
        self.labels: dict[int, Integers] = {}
        self.trials: dict[int, tuple[float, float]] = {}
        self.normal = normal_like(rows, seed)
        quick_fits = QuickKMeans(self.normal, seed)
        self.knots = [*(count for count in _BASELINES if count < most), most]
        self.baselines = [silhouette(self.normal, quick_fits.labels(count)) for count in self.knots]

    def fit(self, count: int) -> None:
        self.record(count, self.quick_fits.labels(count))

    def record(self, count: int, labels: Integers) -> None:
        value = silhouette(self.rows, labels)
        baseline = float(np.interp(np.log(count), np.log(self.knots), self.baselines))
        self.labels[count], self.trials[count] = labels, (value - baseline, value)

    def best(self) -> int:
        return max(sorted(self.trials), key=lambda count: self.trials[count][0])

    def has_structure(self, project: ToSphere) -> bool:
        """Whether some fit clearly beats both normal noise and noise with the rows' marginals."""
        noise = project(unimodal_like(self.rows, self.normal))
        quick_fits = QuickKMeans(noise, self.seed)

        def beats(value: float, baseline: float, share: float) -> bool:
            chance = (_CHANCE + _CHANCE_SHARE * abs(baseline)) / np.sqrt(len(self.rows))
            return bool(value - baseline > share * abs(baseline) + chance)

        trials = ((count, *self.trials[count]) for count in (self.best(), *self.knots))
        return any(
            beats(value, value - score, _CLEAR)
            and beats(value, silhouette(noise, quick_fits.labels(count)), _CLEAR_OF_MARGINALS)
            for count, score, value in trials
        )

    def plateau(self) -> int | None:
        """The fewest clusters that score nearly the best with at most half as many, if any do."""
        best = self.best()
        enough = _PLATEAU * self.trials[best][0]
        fewer = [k for k, (score, _) in self.trials.items() if 2 * k <= best and score >= enough]
        is_many = best > _MANY or len(self.rows) < _FEW_ROWS * best
        return min(fewer, default=None) if is_many else None

    def climb(self) -> int:
        """Halve the gaps on both sides of the best number, until its neighbours are tried."""
        while True:
            best = self.best()
            gaps = [it for it in pairwise(sorted(self.trials)) if best in it and it[1] > it[0] + 1]
            if not gaps:
                return best
            self.fit(sum(max(gaps, key=lambda it: it[1] - it[0])) // 2)


def _stable_separated_groups(rows: Reals, fits: list[Integers]) -> Integers:
    """The most groups that two successive fits both fall into. Chance does not repeat itself."""
    found = [
        separated_groups(rows, it) for it in fits if _SEPARATION_ROWS * (it.max() + 1) <= len(rows)
    ]
    lasting = [second for first, second in pairwise(found) if first.max() == second.max()]
    return max(lasting, key=np.max, default=np.zeros(len(rows), np.int64))
