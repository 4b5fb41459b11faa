"""Kernels that keep each query's k nearest rows, by true distance and then by key."""

from typing import Any

import numpy as np

from unsupervised_core.neighbors.kernels.records import VACANT, Nearest, Places
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.types import Floats, Integers


def offer(
    nearest: Nearest, who: Places, distances: Floats, first: int, keys: Integers, repeats: bool
) -> None:
    """Offer the row at place `first + i` to the query `who[i]`. If `repeats`, it may have it."""
    _offer(nearest.distances, nearest.places, who, distances, first, keys, repeats)


def put_in_order(nearest: Nearest, keys: Integers) -> None:
    """Turn the heaps into lists, nearest first."""
    _sort(nearest.distances, nearest.places, keys)


@row_kernel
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


@row_kernel
def push(
    distances: Floats, places: Places, query: int, found: Any, place: int, keys: Integers
) -> bool:
    """Keep a row if it beats the worst."""
    better = _is_worse(distances[query, 0], places[query, 0], found, np.int32(place), keys)
    if better:
        _sink(distances, places, query, distances.shape[1], found, np.int32(place), keys)
    return better


@row_kernel
def holds(places: Places, query: int, place: int) -> bool:
    held, wanted = False, np.int32(place)
    for at in range(places.shape[1]):
        held |= places[query, at] == wanted
    return held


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
                push(distances, places, query, found, place, keys)


@row_kernel
def _is_worse(found: Any, place: Any, other: Any, other_place: Any, keys: Integers) -> bool:
    if found != other:
        return found > other
    return other_place != VACANT and (place == VACANT or keys[place] > keys[other_place])


@row_kernel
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
    distances: Floats,
    places: Places,
    who: Places,
    found: Floats,
    first: int,
    keys: Integers,
    repeats: bool,
) -> None:
    for i in range(len(who)):
        query: Any = np.int64(who[i])
        held = False
        for at in range(places.shape[1] if repeats else 0):
            if places[query, at] != VACANT:
                held |= keys[places[query, at]] == keys[first + i]
        if not held:
            push(distances, places, query, found[i], first + i, keys)


@kernel
def _sort(distances: Floats, places: Places, keys: Integers) -> None:
    for query in range(distances.shape[0]):
        for last in range(distances.shape[1] - 1, 0, -1):
            found, place = distances[query, last], places[query, last]
            distances[query, last], places[query, last] = distances[query, 0], places[query, 0]
            _sink(distances, places, query, last, found, place, keys)
