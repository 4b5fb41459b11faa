"""Competitive learning in batches: a unit that wins too often is handicapped until it doesn't."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from unsupervised_core.clustering.kernels.balance import LATER_SLACK, OUTLIER_COST, Standing
from unsupervised_core.clustering.kernels.centroids import Centroids, in_metric
from unsupervised_core.clustering.kernels.lloyd import (
    Rows,
    Stop,
    fill_empty,
    is_settled,
    require_distinct,
)
from unsupervised_core.clustering.kernels.relocation import Offers, relocate
from unsupervised_core.clustering.kernels.second_nearest import closest_others
from unsupervised_core.clustering.kernels.statistics import Tally, move
from unsupervised_core.types import Reals

# A row at a centroid prefers it to the next by their squared distance. A fair share of wins too
# many lowers the conscience by this much of that: for its own wins, and for its group's.
_RATE, _GROUP_RATE = 0.3, 0.1
# A unit's rate grows while it errs on one side, and shrinks when it overshoots.
_BOLDER, _MEEKER, _MAX_BOLDNESS = 1.15, 0.5, 1e6
# A unit goes this share of the way to its mean, and half of it after so many passes. Going all the
# way, it would outrun the consciences.
_STEP, _SLOWING = 0.2, 50
_EARLY_PASSES = 20  # in which units are free to leave small clusters for large ones
# After so many passes that bring no more even state, a unit joins the crowded; later, it ends.
_STUCK, _PATIENCE = 15, 75
_GENTLE_PASSES = 40


def balance(rows: Rows, centroids: Centroids, stop: Stop, *, keep_places: bool) -> Centroids:
    """Move units and their consciences until the clusters are even. No cluster ends empty.

    Equal rows cannot be parted, so this returns the most even state that it met.
    """
    count = len(centroids.vectors)
    if centroids.bias is None:
        centroids = replace(centroids, bias=np.zeros(count, centroids.vectors.dtype))
    best, least, waited = centroids, np.inf, 0
    # (2, k): each unit alone, and with its group, whose members would only pass rows to each other.
    boldness, last = np.ones((2, count)), np.zeros((2, count))
    for step in range(stop.max_passes):
        total = rows.tally(centroids)
        if step == 0:
            require_distinct(rows, total)
        moved = move(centroids, total)
        standing = Standing.of(moved, total)
        early = not keep_places and step < _EARLY_PASSES
        if early and (rescued := _reach_outliers(centroids, total)):
            centroids = best = rescued
            least = np.inf
            continue
        unevenness = standing.unevenness()
        waited = 0 if unevenness < 0.99 * least else waited + 1
        if unevenness <= least:
            best, least = centroids, unevenness
        if waited > _PATIENCE or (not unevenness and is_settled(centroids, moved, total, stop)):
            break
        stuck = not keep_places and waited > 0 and waited % _STUCK == 0
        costs = standing.leaving_costs(_bias(moved), early=early, stuck=stuck)
        if spread := _split_largest(moved, total, standing, costs):
            centroids = spread
            continue
        own = standing.excess(_bias(centroids))
        excess = np.stack([own, standing.by_group(own)])
        boldness *= np.select([excess * last > 0, excess * last < 0], [_BOLDER, _MEEKER], 1)
        boldness, last = boldness.clip(max=_MAX_BOLDNESS), excess
        nudged = move(centroids, total, total.counts * ((1 + step / _SLOWING) / _STEP - 1))
        rates = _RATE * boldness[0] * standing.gaps
        group_rates = _GROUP_RATE * standing.by_group(boldness[1] * standing.gaps)
        centroids = _press(nudged, rates * excess[0] + group_rates * excess[1])
    return best if np.isfinite(least) else fill_empty(rows, best)


def even_out(rows: Rows, centroids: Centroids, total: Tally, stop: Stop) -> Centroids:
    """Even out the sizes by the consciences alone, which moves few rows, or else `balance` them."""
    boldness, last = np.ones(len(total.counts)), np.zeros(len(total.counts))
    for _ in range(_GENTLE_PASSES):
        standing = Standing.of(centroids, total)
        if not standing.unevenness(LATER_SLACK):
            return centroids
        excess = standing.overflow(_bias(centroids))
        boldness *= np.select([excess * last > 0, excess * last < 0], [2 - _MEEKER, _MEEKER], 1)
        centroids, last = _press(centroids, _RATE * boldness * standing.gaps * excess), excess
        total = rows.tally(centroids)
    return balance(rows, centroids, stop, keep_places=False)


def press(moved: Centroids, total: Tally, boldness: float) -> Centroids:
    """Lower each conscience in proportion to the wins above its share, or raise it if below."""
    standing = Standing.of(moved, total)
    return _press(moved, _RATE * boldness * standing.gaps * standing.excess(_bias(moved)))


def _press(moved: Centroids, pressure: Reals) -> Centroids:
    before = _bias(moved)
    bias = before - pressure
    bias[np.sign(bias) * np.sign(before) < 0] = 0  # between the bounds a conscience is at rest
    limit = np.finfo(before.dtype).max
    return replace(moved, bias=bias.clip(-limit, limit).astype(before.dtype))


def _bias(centroids: Centroids) -> Reals:
    assert centroids.bias is not None
    return centroids.bias


def _split_largest(
    moved: Centroids, total: Tally, standing: Standing, costs: Reals
) -> Centroids | None:
    """Send units to clusters with more rows than their `costs`, which they would reach slowly."""
    nudge = (total.farthest - moved.vectors) / 20
    halves = np.stack([moved.vectors - nudge, moved.vectors + nudge], axis=1)
    gains = np.where(total.relief > 0, total.counts, 0)
    return _relocated(moved, Offers(gains, halves, costs, standing.closest))


def _reach_outliers(centroids: Centroids, total: Tally) -> Centroids | None:
    """Give a unit to far rows that a sample missed, if they hold nearly all of the error."""
    rest = max(total.errors.sum() - total.relief.sum(), 0)
    gains = np.where(total.relief > OUTLIER_COST * rest, total.relief, 0)
    if not gains.any():
        return None
    closest, gaps = closest_others(centroids.vectors)
    halves = np.stack([centroids.vectors, total.farthest], axis=1)
    costs = OUTLIER_COST * total.counts * gaps
    return _relocated(centroids, Offers(gains, halves, costs, closest))


def _relocated(centroids: Centroids, offers: Offers) -> Centroids | None:
    vectors, gain = relocate(centroids.vectors, offers)
    if not gain:
        return None
    bias = np.where((vectors != centroids.vectors).any(axis=1), 0, _bias(centroids))
    return Centroids(np.array(in_metric(vectors, centroids.metric)), centroids.metric, bias)
