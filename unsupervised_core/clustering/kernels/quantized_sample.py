"""A shuffled, centred copy of some rows, in as few bits as will do.

With scalar quantization to 8 bits, the sample takes a quarter of the memory, and its matrix product
with the centroids is several times faster. The copy records its own rounding error, so that
`kmeans` can tell when it needs more bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import in_metric, robust_centre
from unsupervised_core.clustering.kernels.shortlist import (
    PackedCentroids,
    fill_keys,
    key_value,
    new_keys,
    next_key,
    pack_in_8_bits,
    pack_in_floats,
    suits_8_bits,
    tile_rows,
)
from unsupervised_core.engine.devices import Candidates, accelerator_for
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.int8 import ZERO, multiply
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Metric, Reals

_PILOT_ROWS = 1024  # they set the range, which saves a pass over all rows
_HEADROOM = 1.25  # for the values that the pilot missed
_TIES = 2  # further means from a GPU, which may tie with the last once they are sort keys


@dataclass(frozen=True)
class QuantizedSample:
    """`rows[order] ≈ centre + step * (values - origin)`, with unit rows under cosine."""

    values: NDArray[Any]  # (n, d) uint8, float32 or float64
    norms: Reals  # (n,) squared distances from the origin
    order: NDArray[np.int64]  # (n,)
    centre: Reals  # (d,)
    step: float
    origin: NDArray[np.int32]  # (d,)
    noise: float  # the squared error that these bits add to a distance, in steps
    metric: Metric

    @property
    def real(self) -> np.dtype[Any]:
        """The type of means of these values."""
        return self.norms.dtype

    def restore(self, means: Reals) -> Reals:
        """Bring points back to the rows' own coordinates and type."""
        points = self.centre + self.step * (means.astype(np.float64) - self.origin)
        return in_metric(points, self.metric).astype(self.centre.dtype)

    def shortlist(self, n_rows: int, means: Reals, length: int) -> tuple[NDArray[np.int32], Reals]:
        """For the first rows, the nearest means and estimates of their distances, nearest first."""
        if self.values.dtype == np.uint8:
            packed = pack_in_8_bits(means - self.origin.astype(np.float32), self.origin)
            if accelerator := accelerator_for(n_rows):
                candidates = Candidates(packed.matrix.T, packed.scales, packed.norms)
                count = min(length + _TIES, len(means))
                found = accelerator.top_k(self.values[:n_rows], self.origin, candidates, count)
                return _ranked(self.norms[:n_rows, None] + found[0], found[1], packed.mask, length)
        else:
            packed = pack_in_floats(means)
        nearest = np.empty((n_rows, min(length, len(means))), np.int32)
        distances = np.empty(nearest.shape, np.float32)

        def rank(tile: slice) -> None:
            products = multiply(self.values[tile], packed.matrix)
            _rank(products, self.norms[tile], packed, nearest[tile], distances[tile])

        parallel_map(rank, spans(n_rows, tile_rows(means.shape[1], len(means))))
        return nearest, distances


def quantized_samples(
    rows: Reals, order: NDArray[np.int64], metric: Metric
) -> Iterator[QuantizedSample]:
    """Copy the rows in this order: in 8 bits, then if asked again in float32, then in float64."""
    pilot = in_metric(rows[order[:_PILOT_ROWS]], metric)
    centre = robust_centre(pilot)
    low = pilot.min(axis=0).astype(np.float64) - centre
    high = pilot.max(axis=0).astype(np.float64) - centre
    step = float((high - low).max()) * _HEADROOM / 254 or 1.0
    if suits_8_bits(rows.shape[1]):
        origin = (ZERO - np.rint((low + high) / 2 / step)).astype(np.int32)
        yield _copy(rows, order, metric, centre, step, origin, np.uint8)
    for dtype in (np.float32, np.float64):
        yield _copy(rows, order, metric, centre, step, np.zeros(len(centre), np.int32), dtype)


def _copy(
    rows: Reals,
    order: NDArray[np.int64],
    metric: Metric,
    centre: Reals,
    step: float,
    origin: NDArray[np.int32],
    dtype: type,
) -> QuantizedSample:
    real: Any = np.dtype(np.float64 if dtype is np.float64 else np.float32)
    values: NDArray[Any] = np.empty((len(order), len(centre)), dtype)
    norms = np.empty(len(order), real)
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    per_step = real.type(min(1 / step, float(np.finfo(real).max)))

    def copy(tile: slice) -> float:
        """Read in the rows' own order, which memory serves fastest, and scatter."""
        source = in_metric(rows[tile], metric)
        if dtype is np.uint8:
            zero = origin.astype(np.float32)
            return _round(source, centre, per_step, zero, positions[tile], values, norms)
        with np.errstate(over="ignore", invalid="ignore"):  # which calls for more bits
            values[positions[tile]] = scaled = (source - centre).astype(real) * per_step
            norms[positions[tile]] = squares = np.einsum("ij,ij->i", scaled, scaled)
        return 4 * float(np.finfo(real).eps) * float(squares.sum(dtype=np.float64))

    noise = sum(parallel_map(copy, spans(len(order), 4 * tile_rows(len(centre), 0)))) / len(order)
    return QuantizedSample(values, norms, order, centre, 1 / float(per_step), origin, noise, metric)


@kernel
def _round(
    rows: Reals,
    centre: Reals,
    per_step: Any,
    zero: Reals,
    positions: NDArray[np.int64],
    codes: NDArray[np.uint8],
    norms: Reals,
) -> float:
    """Put rows at their positions, and return the squared error of rounding and clipping."""
    noise = 0.0
    for i in range(len(rows)):
        at, norm, error = positions[i], np.float32(0), np.float32(0)
        for j in range(len(centre)):
            value = np.float32(rows[i, j] - centre[j]) * per_step + zero[j]
            code = np.rint(value if value > np.float32(0) else np.float32(0))
            code = code if code < np.float32(255) else np.float32(255)
            codes[at, j] = np.int32(code)
            norm += (code - zero[j]) * (code - zero[j])
            error += (code - value) * (code - value)
        norms[at] = norm
        noise += float(error)
    return noise


def _ranked(
    squares: Reals, numbers: NDArray[np.int32], mask: np.uint32, length: int
) -> tuple[NDArray[np.int32], Reals]:
    """Order and round a few means of each row as `_rank` does, so that a fit goes the same way."""
    keys = np.where(squares > 0, squares, 0).view(np.uint32) & ~mask | numbers.view(np.uint32)
    keys = np.sort(keys, axis=1)[:, :length]
    return (keys & mask).view(np.int32), np.sqrt((keys & ~mask).view(np.float32))


@kernel
def _rank(
    products: Reals,
    norms: Reals,
    packed: PackedCentroids,
    nearest: NDArray[np.int32],
    distances: Reals,
) -> None:
    keys = new_keys(products.shape[1])
    for i in range(len(products)):
        fill_keys(products[i], norms.dtype.type(1), norms[i], packed, keys)
        floor = np.uint32(0)
        for at in range(nearest.shape[1]):
            key = next_key(keys, floor)
            nearest[i, at] = key & packed.mask
            distances[i, at] = np.sqrt(key_value(key, packed.mask))
            floor = np.uint32(key + 1)
