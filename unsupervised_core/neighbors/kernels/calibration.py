"""Choose how far queries probe, from the true neighbours of a sample of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.ground_truth import Home, Survey
from unsupervised_core.neighbors.kernels.probe_radius import leeway, reach_for

_STANDARD_ERRORS = 3.5  # the recall of all rows falls below such a bound once in thousands of runs
# Probing this share of the cells costs what an exact search does, which meets each pair only once.
_MOST = 0.4
_GUEST_MARGIN = 1.25  # the sample's rows shaped the cells; other queries may fit them less well


@dataclass(frozen=True)
class Reach:
    rows: float  # for the rows of the index, which find each other from both ends
    guests: float  # for other queries
    recall: float  # the share of the sample's true neighbours that lie within the first


EXACT = Reach(np.inf, np.inf, 1.0)


def choose(survey: Survey, districts: Districts, recall: float) -> Reach:
    """The least reach whose recall over all rows is surely `recall` or more."""
    out = _needs(survey, districts)
    either = np.minimum(out, survey.truth.back)
    rows = _least(either, recall)
    if rows == np.inf or (districts.shards == 1 and _share_probed(survey.homes[0], rows) > _MOST):
        return EXACT
    return Reach(rows, _GUEST_MARGIN * _least(out, recall), float((either <= rows).mean()))


def for_guests(survey: Survey, districts: Districts, recall: float) -> float:
    """The reach of `choose` for queries that are not rows of the index."""
    return _GUEST_MARGIN * _least(_needs(survey, districts), recall)


def lower_bound(recalls: NDArray[Any], standard_errors: float) -> float:
    """A bound on the recall of all rows, from the recall of each row of a sample."""
    # One query with no neighbour right stands for the rare kind of row that the sample missed.
    misses = np.append(1 - recalls, 1)
    # Most queries miss nothing and a few miss much. For such a mean, the margin is a factor.
    error = misses.std() / np.sqrt(len(misses)) / misses.mean()
    return float(1 - misses.mean() * np.exp(min(standard_errors * error, 2)))


def _needs(survey: Survey, districts: Districts) -> NDArray[np.float64]:
    """(q, k) the reach at which each row of the sample probes its neighbours' cells."""
    truth, vectors = survey.truth, survey.sample.vectors
    to_shard = np.concatenate(
        [
            np.take_along_axis(districts.gaps(vectors[tile]), truth.shards[tile], axis=1)
            for tile in districts.tiles(len(vectors))
        ]
    )
    out = np.zeros(to_shard.shape)
    looks = (look for home in survey.homes for look in zip(home.to_cells, home.scales, strict=True))
    for query, (to_cells, scale) in enumerate(looks):
        if scale > 0:  # else it has k copies of itself, and no row is nearer
            gaps = np.maximum(to_shard[query], truth.to_cell[query] - to_cells[0])
            out[query] = reach_for(gaps, np.searchsorted(to_cells - to_cells[0], gaps), scale)
    return out


def _least(needs: NDArray[np.float64], recall: float) -> float:
    """Infinite where the sample is too small to vouch for so high a recall."""
    reaches = np.append(np.unique(needs), np.inf)
    low, high = 0, len(reaches) - 1
    while low < high:
        middle = (low + high) // 2
        if lower_bound((needs <= reaches[middle]).mean(axis=1), _STANDARD_ERRORS) >= recall:
            high = middle
        else:
            low = middle + 1
    return max(float(reaches[low]) * (1 + 1e-4), 1e-3)


def _share_probed(home: Home, reach: float) -> float:
    gaps = home.to_cells - home.to_cells[:, :1]
    leeways = [leeway(row, scale, reach) for row, scale in zip(gaps, home.scales, strict=True)]
    return float((gaps <= np.array(leeways)[:, None]).mean())
