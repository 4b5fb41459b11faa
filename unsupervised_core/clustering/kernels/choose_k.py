"""Choose the number of clusters on a sample, by the silhouette of graph-smoothed vectors.

In many dimensions, the noise in each row swamps the silhouette. Averaging the rows over their k-NN
graph removes it (`propagation.smooth`). So k-means is fitted to the plain rows for a grid of k, and
the fit with the best silhouette *on the smoothed rows* wins, unless:

- Groups with empty space between them (`separation`) are at least as many. They are the clusters
  then, however uneven their sizes. If one holds nearly all rows, the choice is made inside it.
- Even the best silhouette is low, as in a corpus about everything. Then the k wins whose score most
  exceeds that of noise (`null_models`), and k is at most the square root of the number of rows.
- No fit scores clearly better than a fit to noise. Then k is 2.

Only distinct rows count, and a cluster is added for each row whose many copies would take one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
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
    unimodal_like,
    without_independent_categories,
)
from unsupervised_core.clustering.kernels.propagation import Graph, list_length, smooth
from unsupervised_core.clustering.kernels.repeated_rows import count_rows, own_centroids
from unsupervised_core.clustering.kernels.separation import stable_groups
from unsupervised_core.clustering.kernels.silhouette import group_means, silhouette
from unsupervised_core.neighbors.kernels.ivf import IVF
from unsupervised_core.neighbors.kernels.topk import rows_of
from unsupervised_core.numerics.int8 import multiply
from unsupervised_core.types import Integers, Metric, Reals

_SMALL_COUNTS = (2, 3, 4, 5, 6, 7, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256)
# These cost more, so they are farther apart, and need rows enough to show in the graph.
_LARGE_COUNTS, _ROWS_PER_LARGE = (512, 1024, 2048, 4096), 15
_NOISE_COUNTS = (256, 64, 16, 6, 3, 2)  # at which the data may beat noise, if the best does not
# Its plain silhouette must then be higher by this share, and by what chance adds.
_CLEAR, _CHANCE, _CHANCE_SHARE = 0.05, 0.3, 2
# A peak below this marks no natural number. It counts less the share that one cluster of k has.
_WEAK = 0.18
_STRONG = 0.5  # Above this, rows are twice as far from the next cluster as from their own.
_SMOOTHED_DIMS = 128  # A random projection keeps the distances, and makes smoothing cheap.
# The silhouette tends to merge a few close pairs of clusters. So a number up to so much above the
# peak wins, if its score is higher once each is multiplied by its effective number to this power.
_MERGED_PAIRS, _FINER_POWER = 2, 0.3
# Fits of few clusters vary most. They get as many starts as keep rows times clusters within this.
_START_WORK, _MIN_START_ROWS, _MAX_STARTS = 2**18, 2**12, 8
_RECALL = 0.8  # of the graph. What it misses is nearly as close.
_DIRECTION_STEPS = 2**18
_DOMINANT, _MAX_DEPTH = 0.9, 3  # A few far rows beside this share score almost 1, and hide it.
# The sparse tail of a single cluster falls apart by chance, into groups no larger than both.
_TAIL_ROWS, _TAIL_SHARE = 8, 0.01

ToSphere = Callable[[Reals], Reals]  # onto the sphere on which rows lie under cosine


@dataclass(frozen=True)
class ChoiceOfK:
    """A number of clusters, and the evidence."""

    count: int
    # By k: the silhouette of the smoothed rows, which is the score, and that of the plain ones.
    trials: dict[int, tuple[float, float]] = field(default_factory=dict)
    # The means of groups with empty space between them. A fit that starts anywhere else might
    # rather halve a large group than keep a small one.
    means: Reals | None = None
    has_structure: bool = True


def choose_k(
    sample: Reals, metric: Metric, seed: int, most_rows: int | None = None, limit: int | None = None
) -> ChoiceOfK:
    """Choose on `most_rows` distinct rows. Only groups that lie apart may exceed the `limit`."""
    limit = limit or _LARGE_COUNTS[-1]
    found = _choose_among_distinct(sample, metric, seed, most_rows, limit)
    rest = without_independent_categories(sample) if found.has_structure else None
    if rest is None:
        return found
    if rest.size and _choose_among_distinct(rest, metric, seed, most_rows, limit).has_structure:
        return found
    return ChoiceOfK(2, found.trials if 2 in found.trials else {}, has_structure=False)


def _choose_among_distinct(
    sample: Reals, metric: Metric, seed: int, most_rows: int | None, limit: int
) -> ChoiceOfK:
    rows = in_metric(sample, metric)
    if metric == "cosine":  # Multiples of one row differ in their last bits once normalised.
        rows = np.rint(rows * _DIRECTION_STEPS) / _DIRECTION_STEPS
    # Copies lie at distance 0, so they would all vote for a cluster of their own.
    rows, counts = count_rows(rows)
    if len(rows) <= min(np.median(counts), _SMALL_COUNTS[-1]):
        return ChoiceOfK(min(len(rows), limit))
    if most_rows and len(rows) > most_rows:
        rows, counts = _fewer(rows, counts, most_rows)
    centre = robust_centre(rows).astype(np.float64)
    unit = float(np.abs(rows - centre).max())

    def in_own_units(points: Reals) -> Reals:
        return in_metric(points * unit + centre, metric)

    def scaled(points: Reals) -> Reals:
        return ((points - centre) / unit).astype(np.float32)

    def project(points: Reals) -> Reals:
        return scaled(in_own_units(points)) if metric == "cosine" else points

    points = scaled(rows)
    found = _choose(points, project, seed, limit, depth=0)
    found = _with_copies(found, points, counts, seed, min(limit, _SMALL_COUNTS[-1]))
    if found.means is None:
        return found
    return replace(found, means=in_own_units(found.means).astype(rows.dtype))


def _fewer(rows: Reals, counts: Integers, most: int) -> tuple[Reals, Integers]:
    """Rows at even steps, and the most repeated ones with their counts scaled to match."""
    kept = np.arange(most) * len(rows) // most
    kept = np.union1d(kept, np.argsort(-counts, kind="stable")[: _SMALL_COUNTS[-1]])
    return rows[kept], -(-counts[kept] * most // len(rows))


def _with_copies(
    choice: ChoiceOfK, rows: Reals, counts: Integers, seed: int, limit: int
) -> ChoiceOfK:
    """Add a cluster for each row whose copies would otherwise take one from the other rows."""
    if counts.max() == counts.min() or choice.count >= limit:
        return choice
    if choice.means is None:
        labels = QuickKMeans(rows, seed).labels(choice.count)
    else:
        labels = winners(rows, Centroids(choice.means, "euclidean"))[0].astype(np.int64)
    labels = np.unique(labels, return_inverse=True)[1]
    more = own_centroids(rows, counts, labels, group_means(rows, labels))[: limit - choice.count]
    means = None if choice.means is None else np.concatenate([choice.means, more])
    return _with_more(replace(choice, means=means), len(more))


def _with_more(choice: ChoiceOfK, more: int) -> ChoiceOfK:
    trials = {count + more: it for count, it in choice.trials.items()}
    return replace(choice, count=choice.count + more, trials=trials)


def _choose(rows: Reals, project: ToSphere, seed: int, limit: int, depth: int) -> ChoiceOfK:
    counts = [it for it in _SMALL_COUNTS if 2 * it <= len(rows)]
    if not counts:
        return ChoiceOfK(1)
    rows = rows[np.random.default_rng([seed, 3]).permutation(len(rows))]
    trials = _Trials(rows, seed)
    groups = stable_groups(rows, [trials.labels(it) for it in counts])
    found = int(groups.max()) + 1
    counts += [it for it in _LARGE_COUNTS if _ROWS_PER_LARGE * it <= len(rows)]
    counts = [it for it in counts if it <= limit]
    # Groups that lie apart all count, even where a coarser view of them scores higher.
    if found < trials.peak(counts):
        best, counts = trials.best(counts, _Trials(project(unimodal_like(rows, seed)), seed))
        if best and found < best:
            return ChoiceOfK(best, trials.evidence(counts))
    if found == 1:
        # Two halves say more of data without structure than one whole, and claim the least.
        return ChoiceOfK(2, trials.evidence(counts), has_structure=False)

    trials.replace_fit(groups)
    sizes, means = np.bincount(groups), group_means(rows, groups)
    if sizes.max() >= _DOMINANT * len(rows) and depth < _MAX_DEPTH:
        inner = _choose(rows[groups == sizes.argmax()], project, seed, limit, depth + 1)
        if inner.has_structure and inner.count > 1:
            if inner.means is not None:
                others = np.delete(means, sizes.argmax(), axis=0)
                inner = replace(inner, means=np.concatenate([others, inner.means]))
            return _with_more(inner, found - 1)
        if np.sort(sizes)[-2] <= min(_TAIL_ROWS, _TAIL_SHARE * len(rows)):
            return ChoiceOfK(2, trials.evidence(counts), has_structure=False)
    return ChoiceOfK(found, trials.evidence([*counts, found]), means)


class _Trials:
    """Fits of several sizes to the same shuffled rows, each made when it is first needed."""

    def __init__(self, rows: Reals, seed: int) -> None:
        self._rows, self._seed, self._fits = rows, seed, QuickKMeans(rows, seed)
        self._labels: dict[int, Integers] = {}
        self.score = cache(lambda count: silhouette(self._smoothed, self.labels(count)))
        self.plain = cache(lambda count: silhouette(rows, self.labels(count)))

    @cached_property
    def _smoothed(self) -> Reals:
        rows, (count, dims) = self._rows, self._rows.shape
        lists, _ = IVF(rows, self._seed).graph(list_length(count), _RECALL)
        if dims > _SMOOTHED_DIMS:
            random = np.random.default_rng([self._seed, 6])
            rows = multiply(rows, random.standard_normal((dims, _SMOOTHED_DIMS), np.float32))
        return smooth(rows, Graph.of(rows_of(lists)))

    def labels(self, count: int) -> Integers:
        if count not in self._labels:
            work = max(len(self._rows), _MIN_START_ROWS) * count
            starts = min(_START_WORK // work, _MAX_STARTS) or 1
            self._labels[count] = self._fits.labels(count, starts)
        return self._labels[count]

    def replace_fit(self, labels: Integers) -> None:
        self._labels[int(labels.max()) + 1] = labels
        self.score.cache_clear()
        self.plain.cache_clear()

    def evidence(self, counts: list[int]) -> dict[int, tuple[float, float]]:
        return {it: (self.score(it), self.plain(it)) for it in counts}

    def peak(self, counts: list[int]) -> int:
        return max(counts, key=self.score)

    def best(self, counts: list[int], noise: _Trials) -> tuple[int | None, list[int]]:
        """The best count, unless noise does as well, and all counts that were considered."""

        def excess(count: int) -> float:
            baseline = noise.plain(count)
            chance = (_CHANCE + _CHANCE_SHARE * abs(baseline)) / np.sqrt(len(self._rows))
            return float(self.plain(count) - baseline - _CLEAR * abs(baseline) - chance)

        tried = (self.peak(counts), *(it for it in _NOISE_COUNTS if 2 * it <= len(self._rows)))
        if not (clear := next((it for it in tried if excess(it) > 0), None)):
            return None, counts
        # In few dimensions even noise scores well at any k, so go no further than it is beaten.
        peak = self.peak(counts := [it for it in counts if it <= 2 * clear])
        if self.score(peak) * (1 - 1 / peak) < _WEAK:
            return max((it for it in counts if it**2 <= len(self._rows)), key=excess), counts
        return self._climb(counts)

    def _climb(self, counts: list[int]) -> tuple[int, list[int]]:
        """Halve the gaps around the peak. The clearer the clusters, the finer the search."""
        # A low peak at the grid's end is no peak, but only the most that the sample allows.
        while (peak := self.peak(counts)) < max(counts) or self.score(peak) > _STRONG:
            gaps = [it for it in pairwise(sorted(counts)) if peak in it]
            low, high = max(gaps, key=lambda it: it[1] - it[0], default=(0, 0))
            if high - low <= max(1, peak * (1 - self.score(peak)) / 8):
                break
            counts = [*counts, (low + high) // 2]
        finer = [it for it in counts if peak <= it <= peak + min(_MERGED_PAIRS, peak / 2)]
        return max(finer, key=lambda it: self.score(it) * self._spread(it) ** _FINER_POWER), counts

    def _spread(self, count: int) -> float:
        """The effective number of clusters, to which a tiny one adds little."""
        return float(len(self._rows) ** 2 / np.square(np.bincount(self.labels(count))).sum())
