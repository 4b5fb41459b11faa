"""Keep each query's nearest rows, and offer it blocks of candidates.

Throughout the kernels, `who` holds the numbers of the queries that a step applies to.

A list entry is one int64, with a float32 distance in its upper half and a row number in the lower.
Entries therefore sort by distance and then by row. A list ends up with the smallest entries that
were offered to it, in whatever order they came, so neither threads nor batches change a result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.engine.devices import Candidates, accelerator_for
from unsupervised_core.neighbors.kernels.quantization import Grid, Quantized, Rows
from unsupervised_core.numerics import int8
from unsupervised_core.numerics.compiled import kernel, row_kernel
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats, Integers

Lists = NDArray[np.int64]  # (queries, width) entries, nearest first

EMPTY = -1  # the row of an unfilled entry, whose distance is the query's search radius
_FAR = 2**31 - 1
_LANES = 32  # a block's width is padded to a multiple of this
_TILE = 1 << 18  # products of one call, which should still be in the cache when they are read
# A code distance stands in for the true one where it is this many times the worst rounding error.
_TRUSTED_ERRORS = 4
# A GPU finds this many rows beyond a list's width, which mostly show that no other can enter it.
_DEVICE_SPARE, _DEVICE_QUERIES = 4, 1 << 18


def empty_lists(count: int, width: int, radii: Any = np.inf) -> Lists:
    """Lists that accept only the rows within `radii`."""
    radii = np.broadcast_to(np.asarray(radii, np.float32), count)
    return np.repeat(entries(radii, np.full(count, EMPTY))[:, None], width, axis=1)


def entries(distances: Floats, rows: NDArray[Any]) -> Lists:
    return distances.view(np.int32).astype(np.int64) << 32 | rows.astype(np.uint32)


def distances_of(lists: Lists) -> Floats:
    return (lists >> 32).astype(np.int32).view(np.float32)


def rows_of(lists: Lists) -> Rows:
    return lists.astype(np.int32)


class Precision(NamedTuple):
    """When a code distance suffices, and when a pair is measured in float32."""

    step: float
    error: float  # in steps, the most by which rounding changes a distance
    trusted: float  # in steps, the least code distance that is used as it is

    @classmethod
    def of(cls, grid: Grid, exact: bool) -> Precision:
        error = 1.001 * len(grid.centre) ** 0.5
        return cls(float(grid.step), error, np.inf if exact else _TRUSTED_ERRORS * error)


@dataclass(frozen=True)
class Block:
    """Candidates, laid out as the right-hand side of a product."""

    candidates: Quantized
    weights: NDArray[np.int8]  # (d, padded width)
    biases: NDArray[np.int32]  # a squared distance is the query's norm + bias - 2 * product
    grid: Grid

    @classmethod
    def of(cls, candidates: Quantized, grid: Grid) -> Block:
        count, dims = candidates.codes.shape
        width = max(1, -(-count // _LANES)) * _LANES
        weights, biases = np.zeros((dims, width), np.int8), np.full(width, _FAR, np.int32)
        _transpose(candidates.codes, candidates.norms, grid.level, weights, biases)
        return cls(candidates, weights, biases, grid)

    def offer(self, queries: Quantized, who: Rows, lists: Lists, precision: Precision) -> None:
        """Offer every candidate to the queries `who`."""
        for tile, products in self.products(queries, who):
            _scan(products, self.biases, queries, tile, self.candidates, lists, precision)

    def products(self, queries: Quantized, who: Rows) -> Iterator[tuple[Rows, NDArray[np.int32]]]:
        """Yield some of `who` at a time, with their products."""
        for tile in spans(len(who), max(256, _TILE // len(self.biases))):
            yield who[tile], int8.multiply(queries.codes.take(who[tile], axis=0), self.weights)

    def nearest(self, queries: Quantized, count: int, precision: Precision) -> Lists:
        """Each query's `count` nearest candidates."""
        lists = empty_lists(len(queries.rows), count)
        who = offer_on_device(queries, self.candidates, self.grid, lists, precision)
        parallel_map(
            lambda part: self.offer(queries, who[part], lists, precision), spans(len(who), 1024)
        )
        return lists


def offer_on_device(
    queries: Quantized,
    candidates: Quantized,
    grid: Grid,
    lists: Lists,
    precision: Precision,
    starts: Integers | None = None,
    probes: Rows | None = None,
) -> Rows:
    """Offer each query the nearest codes that a GPU finds, of all or in the cells that it probes.

    Return the queries whose lists another candidate could still enter: without a GPU, all of them.
    """
    if not (accelerator := accelerator_for(len(lists))):
        return np.arange(len(lists), dtype=np.int32)
    codes, norms = (candidates.codes - np.uint8(grid.level)).view(np.int8), candidates.norms
    cells = Candidates(codes, np.full(len(codes), -2, np.float32), norms.astype(np.float32), starts)
    is_open, k = np.empty(len(lists), np.bool_), lists.shape[1] + _DEVICE_SPARE

    def offer_batch(batch: slice) -> None:
        some, probed = queries.take(batch), None if probes is None else probes[batch]
        scores, found = accelerator.top_k(some.codes, grid.level, cells, k, probed)

        def insert_part(part: slice) -> None:
            arrays = scores[part], found[part], lists[batch][part], is_open[batch][part]
            _insert_found(some.take(part), candidates, precision, *arrays)

        parallel_map(insert_part, spans(len(found), 8192))

    parallel_map(offer_batch, spans(len(lists), _DEVICE_QUERIES))
    return np.flatnonzero(is_open).astype(np.int32)


def rerank(queries: Quantized, vectors: Floats, lists: Lists) -> Lists:
    """Replace the lists' distances by those in float32, and sort them again, in place."""

    def measure(part: slice) -> None:
        _rerank(queries.vectors, queries.rows[part], vectors, lists[part])

    parallel_map(measure, spans(len(lists), 2048))
    return lists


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
def _entry(found: np.float32, row: int) -> np.int64:
    return np.int64(np.float32(found).view(np.int32)) << 32 | np.int64(row)


@row_kernel
def insert(lists: Lists, query: int, found: np.float32, row: int) -> None:
    """Keep a row if it beats the last of the list, and is not listed yet."""
    entry, at = _entry(found, row), lists.shape[1] - 1
    if entry >= lists[query, at]:
        return
    listed = False
    for j in range(lists.shape[1]):
        listed |= lists[query, j] & 0xFFFFFFFF == row
    if not listed:
        for j in range(at, 0, -1):
            lists[query, j] = max(lists[query, j - 1], min(lists[query, j], entry))
        lists[query, 0] = min(lists[query, 0], entry)


@row_kernel
def radius(lists: Lists, query: int) -> np.float32:
    """How near a row must be to enter a query's list."""
    return np.int32(lists[query, lists.shape[1] - 1] >> 32).view(np.float32)


@row_kernel
def code_limit(within: np.float32, is_clipped: bool, precision: Precision) -> int:
    """The greatest squared code distance at which a row may lie `within` of a query."""
    steps = float(within) / precision.step
    if is_clipped or steps < precision.trusted:
        steps += precision.error
    return int(min(steps * steps * 1.00001, _FAR // 2))


@row_kernel
def estimate(
    queries: Quantized, i: int, candidates: Quantized, j: int, square: int, precision: Precision
) -> np.float32:
    """A pair's distance: from its squared code distance if that is trusted, else in float32."""
    steps = np.sqrt(np.float32(square))
    if steps < precision.trusted or queries.clipped[i] or candidates.clipped[j]:
        return distance(queries.vectors, queries.rows[i], candidates.vectors, candidates.rows[j])
    return np.float32(steps * precision.step)


@kernel
def _scan(
    products: NDArray[np.int32],
    biases: NDArray[np.int32],
    queries: Quantized,
    who: Rows,
    candidates: Quantized,
    lists: Lists,
    precision: Precision,
) -> None:
    width, wanted = len(biases), lists.shape[1]
    scores = np.empty(width, np.int32)
    minima = np.empty(-(-2 * wanted // _LANES) * _LANES, np.int32)
    passed, hits = np.empty(width, np.uint8), np.empty(width + 1, np.int32)
    for i in range(len(who)):
        query, least = who[i], np.int32(_FAR)
        norm, is_clipped = queries.norms[query], queries.clipped[query]
        for j in range(width):
            scores[j] = np.int32(biases[j] - 2 * products[i, j])
            least = min(least, scores[j])
        done = np.int32(least - 1)  # scores up to here have been offered
        upto = np.int32(code_limit(radius(lists, query), is_clipped, precision) - norm)
        while upto > done:
            # Filling an empty list with the best few first spares most of the insertions.
            if done < least and upto + norm == _FAR // 2 and 2 * wanted <= width:
                bound = least if wanted == 1 else _bound(scores, wanted, minima)
                # A little more than that mostly spares a second look at the scores.
                steps = np.sqrt(np.float64(bound) + norm)
                steps = steps + 1 if steps < precision.trusted else steps * 1.0001
                likely = code_limit(np.float32(steps * precision.step), is_clipped, precision)
                upto = np.int32(max(least, likely - norm))
            for hit in range(select(scores, done, upto, passed, hits)):
                j = hits[hit]
                found = estimate(queries, query, candidates, j, norm + scores[j], precision)
                insert(lists, query, found, candidates.rows[j])
            done = upto
            upto = np.int32(code_limit(radius(lists, query), is_clipped, precision) - norm)


@kernel
def _insert_found(
    queries: Quantized,
    candidates: Quantized,
    precision: Precision,
    scores: Floats,
    found: Rows,
    lists: Lists,
    is_open: NDArray[np.bool_],
) -> None:
    for query in range(len(lists)):
        is_open[query] = True
        for at in range(scores.shape[1]):
            square, j = np.float64(scores[query, at]) + queries.norms[query], found[query, at]
            if square > code_limit(radius(lists, query), queries.clipped[query], precision):
                is_open[query] = False
                break
            apart = estimate(queries, query, candidates, j, max(0, int(square)), precision)
            insert(lists, query, apart, candidates.rows[j])


@row_kernel
def _bound(scores: NDArray[np.int32], count: int, minima: NDArray[np.int32]) -> np.int32:
    """A score that at least `count` reach: the count-th least of the minima of strided columns."""
    minima[:] = _FAR
    for start in range(0, len(scores), len(minima)):
        for lane in range(min(len(minima), len(scores) - start)):
            minima[lane] = min(minima[lane], scores[np.uint64(start + lane)])
    bound = np.int32(_FAR)
    for lane in range(len(minima)):
        below = np.int32(0)
        for other in range(len(minima)):
            below = np.int32(below + (minima[other] <= minima[lane]))
        bound = min(bound, minima[lane] if below >= count else np.int32(_FAR))
    return bound


@row_kernel
def select(
    scores: NDArray[np.int32], above: np.int32, upto: np.int32, passed: Any, hits: Rows
) -> int:
    """List the columns whose score is in a range. Few are, so eight flags are tested at once."""
    for j in range(len(scores)):
        passed[j] = (scores[j] > above) & (scores[j] <= upto)
    words, count = passed.view(np.uint64), 0
    for word in range(len(words)):
        if words[word]:
            for j in range(8 * word, 8 * word + 8):
                hits[np.uint64(count)] = j
                count += passed[np.uint64(j)]
    return count


@kernel
def _transpose(
    codes: int8.Codes,
    norms: NDArray[np.int32],
    level: int,
    weights: NDArray[np.int8],
    biases: NDArray[np.int32],
) -> None:
    for i in range(codes.shape[0]):
        total = np.int32(0)
        for j in range(codes.shape[1]):
            total = np.int32(total + codes[i, j])
        biases[i] = norms[i] + 2 * level * (total - level * codes.shape[1])
    for start in range(0, codes.shape[0], _LANES):  # a strip at a time, which stays in the cache
        strip = codes[start : start + _LANES]
        for j in range(codes.shape[1]):
            out = weights[j, start : start + _LANES]
            for i in range(len(strip)):
                out[i] = strip[i, j] - level


@kernel
def _rerank(queries: Floats, which: Rows, vectors: Floats, lists: Lists) -> None:
    for query in range(len(lists)):
        for j in range(lists.shape[1]):
            row = int(np.int32(lists[query, j]))
            if row != EMPTY:
                lists[query, j] = _entry(distance(queries, which[query], vectors, row), row)
        for j in range(1, lists.shape[1]):
            entry = lists[query, j]
            while j and lists[query, j - 1] > entry:
                lists[query, j] = lists[query, j - 1]
                j -= 1
            lists[query, j] = entry


@kernel
def offer(lists: Lists, who: Rows, distances: Floats, rows: Rows) -> None:
    """Offer `rows[i]` to the query `who[i]`."""
    for i in range(len(who)):
        insert(lists, who[i], distances[i], rows[i])
