"""Competitive learning in batches: a unit that wins too often is handicapped until it doesn't."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from unsupervised_core.numerics.centroids import Centroids, in_metric
from unsupervised_core.numerics.moves import Offers, relocate
from unsupervised_core.numerics.passes import (
    Rows,
    Stop,
    closest_others,
    fill_empty,
    is_settled,
    require_distinct,
)
from unsupervised_core.numerics.screen import Reals
from unsupervised_core.numerics.tally import Tally, move

# The conscience acts outside these multiples of the fair share. Forcing exactly equal sizes would
# cut up true groups for little gain.
LOW, HIGH = 0.7, 1.15
SLACK = 0.07
RATE = 0.3
UP, DOWN = 1.3, 0.5
PATIENCE = 30
RATIO = 3.0


def balance(rows: Rows, centroids: Centroids, stop: Stop, *, keep_places: bool) -> Centroids:
    """Move units and their consciences until the clusters are even. No cluster ends empty.

    Equal rows cannot be parted, so this returns the most even state that it met.
    """
    count = len(centroids.vectors)
    if centroids.bias is None:
        centroids = replace(centroids, bias=np.zeros(count, centroids.vectors.dtype))
    best, least, waited = centroids, np.inf, 0
    boldness, last = np.ones(count), np.zeros(count)
    for step in range(stop.max_passes):
        total = rows.tally(centroids)
        if step == 0:
            require_distinct(rows, total)
        moved = move(centroids, total)
        unevenness = _unevenness(total)
        waited = 0 if unevenness < 0.99 * least else waited + 1
        if unevenness <= least:
            best, least = centroids, unevenness
        if waited > PATIENCE or (not unevenness and is_settled(centroids, moved, total, stop)):
            break
        if not keep_places and step < 20 and (spread := _split_largest(moved, total)) is not None:
            centroids = spread
            continue
        excess = _excess(centroids, total.counts)
        boldness *= np.select([excess * last > 0, excess * last < 0], [UP, DOWN], 1)
        centroids, last = press(moved, total.counts, boldness.clip(max=1e6)), excess
    return best if np.isfinite(least) else fill_empty(rows, best)


def press(centroids: Centroids, wins: Reals, boldness: Reals | float) -> Centroids:
    """Lower each conscience in proportion to the wins above its share, or raise it if below."""
    assert centroids.bias is not None
    if len(wins) == 1:
        return centroids
    # A row at a centroid prefers it to the next by their squared distance, so that sets the scale.
    rates = RATE * boldness * closest_others(centroids.vectors)[1]
    bias = centroids.bias - rates * _excess(centroids, wins)
    bias[np.sign(bias) * np.sign(centroids.bias) < 0] = 0
    limit = np.finfo(centroids.bias.dtype).max
    return replace(centroids, bias=bias.clip(-limit, limit).astype(centroids.bias.dtype))


def _excess(centroids: Centroids, wins: Reals) -> Reals:
    """Wins beyond the bound that holds each unit, in fair shares."""
    assert centroids.bias is not None
    low, high = _bounds(wins, 0)
    target = np.select([centroids.bias < 0, centroids.bias > 0], [high, low], wins.clip(low, high))
    return ((wins - target) / wins.mean()).clip(-1, 1)


def _bounds(wins: Reals, slack: float) -> tuple[float, float]:
    fair = wins.mean()
    return min((LOW - slack) * fair, np.floor(fair)), max((HIGH + slack) * fair, np.ceil(fair))


def _unevenness(total: Tally) -> float:
    if not total.counts.all():
        return np.inf
    return float(np.square(total.counts - total.counts.clip(*_bounds(total.counts, SLACK))).sum())


def _split_largest(centroids: Centroids, total: Tally) -> Centroids | None:
    """Send the units of small clusters to the far larger ones, which they would reach slowly."""
    vectors = centroids.vectors
    step = (total.farthest - vectors) * 0.05
    gains = np.where(total.relief > 0, total.counts, 0)
    halves = np.stack([vectors - step, vectors + step], axis=1)
    costs = np.maximum(RATIO * total.counts, 1.5 * total.counts.mean())
    vectors, gain = relocate(vectors, Offers(gains, halves, costs, closest_others(vectors)[0]))
    if not gain:
        return None
    return replace(centroids, vectors=in_metric(vectors, centroids.metric))
