"""Kernels that keep each query's k nearest rows, by true distance and then by key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.knn.records import VACANT, Nearest, Places
from unsupervised_core.types import Floats, Integers


def offer(nearest: Nearest, who: Places, distances: Floats, first: int, keys: Integers) -> None:
    """Offer the row at place `first + i` to the query `who[i]`."""
    _offer(nearest.distances, nearest.places, who, distances, first, keys)


def put_in_order(nearest: Nearest, keys: Integers) -> None:
    """Turn the heaps into lists, nearest first."""
    _sort(nearest.distances, nearest.places, keys)


@kernel
def distance(left: Floats, i: int, right: Floats, j: int) -> np.float32:
    """Sum the differences themselves, which stays accurate for near copies and large offsets."""
    total = np.float32(0)
    for column in range(left.shape[1]):
        gap = left[i, column] - right[j, column]
        total += gap * gap
    if 1e-30 < total < 1e37:
        return np.sqrt(total)
    wide = 0.0  # the squares may have left the range of float32
    for column in range(left.shape[1]):
        wide += (np.float64(left[i, column]) - np.float64(right[j, column])) ** 2
    return np.float32(np.sqrt(wide))


@kernel
def push(
    distances: Floats, places: Places, query: int, found: Any, place: Any, keys: Integers
) -> None:
    if _is_worse(distances[query, 0], places[query, 0], found, place, keys):
        _sink(distances, places, query, distances.shape[1], found, place, keys)


@kernel
def sift(
    products: NDArray[Any],
    halves: NDArray[Any],
    who: Places,
    norms: NDArray[np.float64],
    slacks: NDArray[np.float64],
    per_unit: float,
    queries: Floats,
    own_keys: Integers,
    rows: Floats,
    keys: Integers,
    first: int,
    distances: Floats,
    places: Places,
) -> None:
    """Measure the rows of a cell that a rough product cannot rule out, and keep the nearest.

    In the product's units, norms[i] + 2 * (halves[j] - products[i, j]) is the rough squared
    distance from query who[i] to row first + j. Its root overshoots by at most slacks[i].
    """
    width, k = products.shape[1], distances.shape[1]
    scores = np.empty(width, np.float32)
    for i in range(len(who)):
        query = who[i]
        limit = _score_limit(distances[query, 0] * per_unit + slacks[i], norms[i])
        ruled_out = np.int32(0)
        for j in range(width):
            scores[j] = np.float32(halves.dtype.type(halves[j] - products[i, j]))
            ruled_out = np.int32(ruled_out + (scores[j] > limit))
        if ruled_out == width:
            continue
        # Among many candidates the likeliest go first, which then rules out most of the others.
        cut = _score_of_rank(scores, k + 1) if width - ruled_out > 2 * k else np.float32(np.inf)
        for late in range(2 if cut < np.inf else 1):
            for j in range(width):
                if scores[j] > limit or (scores[j] > cut) != late:
                    continue
                if keys[first + j] != own_keys[query]:
                    found = distance(queries, query, rows, first + j)
                    push(distances, places, query, found, np.int32(first + j), keys)
                    limit = _score_limit(distances[query, 0] * per_unit + slacks[i], norms[i])


@kernel
def measure(
    candidates: Integers,
    who: Integers,
    queries: Floats,
    own_keys: Integers,
    rows: Floats,
    keys: Integers,
    distances: Floats,
    places: Places,
) -> None:
    """Measure the rows `candidates[i]` from the query `who[i]`, and keep the nearest."""
    for i, query in enumerate(who):
        for place in candidates[i]:
            if keys[place] != own_keys[query]:
                found = distance(queries, query, rows, place)
                push(distances, places, query, found, np.int32(place), keys)


@kernel
def _score_limit(radius: float, norm: float) -> np.float32:
    half = (radius * radius - norm) / 2
    return np.float32(half + 1e-6 * (radius * radius + norm) + 1e-35)  # covers its own rounding


@kernel
def _score_of_rank(scores: Floats, rank: int) -> np.float32:
    """A score that a few more than `rank` stay within. Counting vectorises; selecting does not."""
    low, high = scores.min(), scores.max()
    for _ in range(10):
        middle = np.float32(0.5) * (low + high)
        within = np.int32(0)
        for j in range(len(scores)):
            within = np.int32(within + (scores[j] <= middle))
        if within < rank:
            low = middle
        else:
            high = middle
            if within <= rank + 1:
                break
    return high


@kernel
def _is_worse(found: Any, place: Any, other: Any, other_place: Any, keys: Integers) -> bool:
    if found != other:
        return found > other
    return other_place != VACANT and (place == VACANT or keys[place] > keys[other_place])


@kernel
def _sink(
    distances: Floats, places: Places, query: int, size: int, found: Any, place: Any, keys: Integers
) -> None:
    """Replace the worst of a heap's first `size` entries."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(
            distances[query, child + 1],
            places[query, child + 1],
            distances[query, child],
            places[query, child],
            keys,
        ):
            child += 1
        if not _is_worse(distances[query, child], places[query, child], found, place, keys):
            break
        distances[query, at], places[query, at] = distances[query, child], places[query, child]
        at = child
    distances[query, at], places[query, at] = found, place


@kernel
def _offer(
    distances: Floats, places: Places, who: Places, found: Floats, first: int, keys: Integers
) -> None:
    for i in range(len(who)):
        push(distances, places, np.int64(who[i]), found[i], np.int32(first + i), keys)


@kernel
def _sort(distances: Floats, places: Places, keys: Integers) -> None:
    for query in range(distances.shape[0]):
        for last in range(distances.shape[1] - 1, 0, -1):
            found, place = distances[query, last], places[query, last]
            distances[query, last], places[query, last] = distances[query, 0], places[query, 0]
            _sink(distances, places, query, last, found, place, keys)
