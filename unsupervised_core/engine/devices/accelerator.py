"""The heavy steps of k-means and of the index, in PyTorch. NumPy arrays go in and come out.

The device only narrows a search down, and says what it has ruled out. The caller measures what is
left with its own kernels. No result rests on what differs between devices or calls:

- Factors are bytes or halves. TensorFloat-32 holds them exactly, so that setting changes nothing.
- Rows are added up as integers, since a GPU adds them in no fixed order, and MPS has no float64.
- A batch that does not fit the device's memory is halved, and each row's result is its own.
"""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from unsupervised_core.engine.devices.selection import Candidates
from unsupervised_core.numerics.threads import spans
from unsupervised_core.types import Doubles, Floats, Integers, Reals

Result = TypeVar("Result")
Indices = NDArray[np.int32]

HOST = torch.device("cpu")
_BATCH_VALUES = 1 << 24  # of a batch's rows and scores, of which a step holds a few copies
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|can't allocate memory|Invalid buffer size")
# The centroids are scaled to 2**8, so that rows 2**7 times as far out still fit half precision.
_CENTROID_EXPONENT, _MAX_HALF = 8, 2.0**15
_FRACTION_BITS = 40  # of a sum, which leaves 23 bits for the number of its rows
_LOCK = threading.RLock()  # MPS is not thread-safe, and one batch at a time bounds the memory.
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Accelerator:
    device: torch.device
    is_fused: bool = False  # whether `nearest` runs as a Triton kernel

    @classmethod
    def checked(cls, kind: str) -> Self:
        """Open a device, and require that it agrees with the CPU on a small example."""
        device = torch.device(kind, torch.cuda.current_device() if kind == "cuda" else None)
        plain, fused = cls(device), cls(device, is_fused=True)
        if kind == "cpu":
            return plain
        plain.check()
        if kind == "cuda":
            try:
                return fused.check()
            except Exception as error:  # Triton may be missing, or lack a C compiler or this card.
                _LOG.warning("The nearest centroids are found without Triton: %r", error)
        return plain

    def check(self) -> Self:
        rows = np.random.default_rng(0).integers(0, 32, (300, 40)).astype(np.float32)
        labels, ones = np.arange(300, dtype=np.int32) % 150, np.ones(150, np.float32)
        fractions = (np.arange(150) / 256).astype(np.float32)  # which leave no ties
        cells = Candidates(rows[:150].astype(np.int8), -ones, fractions, np.array([0, 50, 150]))

        def results(it: Accelerator) -> Iterator[NDArray[Any]]:
            yield from it.nearest(rows, rows[:150], rows[0], fractions.astype(np.float64))
            yield from it.sums(rows, labels, np.full(300, 2.0**14), rows[:150], rows[150:])
            yield from it.top_k(rows.astype(np.uint8), 1, cells, 20, labels[:, None] % 2)

        for found, expected in zip(results(self), results(Accelerator(HOST)), strict=True):
            if not np.allclose(found, expected, rtol=1e-4, atol=1e-3):
                raise RuntimeError("its results differ from the CPU's")
        return self

    @property
    def description(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)} (CUDA)"
        return "Apple's GPU (MPS)" if self.device.type == "mps" else "PyTorch on the CPU"

    def in_batches(
        self, step: Callable[[slice, torch.device], Result], count: int, size: int
    ) -> list[Result]:
        """Run a step on `count` items, `size` at a time, and halve that whenever memory runs out.

        If not even one item fits, as when another program has filled the card, the CPU goes on.
        """
        results, start, where, most = list[Result](), 0, self.device, max(1, size)
        while start < count:
            batch = slice(start, min(start + most, count))
            try:
                with _LOCK, torch.inference_mode(), torch.autocast(where.type, enabled=False):
                    results.append(step(batch, where))
                start = batch.stop
            except RuntimeError as error:
                most = (batch.stop - start) // 2
                if not _OUT_OF_MEMORY.search(str(error)) or (where is HOST and not most):
                    raise
                if not most:
                    _LOG.warning("The GPU's memory is full, so the CPU takes a batch.")
                    where, most = HOST, max(1, size)
        return results

    def nearest(
        self, rows: Reals, vectors: Reals, centre: Reals, penalties: Doubles
    ) -> tuple[Indices, Doubles]:
        """For each row, the vector that seems to have the least `squared distance + penalty`.

        Also return a bound that this score does not fall below for any other vector.
        """
        dims, centred = len(centre), vectors.astype(np.float64) - centre
        exponent = _CENTROID_EXPONENT - int(np.frexp(np.abs(centred).max())[1])
        scale = 2.0 ** min(max(exponent, -120), 120)
        halves = np.clip(centred * scale, -_MAX_HALF, _MAX_HALF).astype(np.float16)
        # Rounding to halves, and adding in float32, costs a product less than this share of the
        # two squared lengths. Values that underflow cost at most the constant.
        shrink, underflow = 1 - 2.0**-10 - 2.0**-12 - (dims + 16) * 2.0**-22, dims * 2.0**-14
        lengths = np.einsum("ij,ij->i", centred, centred)
        offsets = np.minimum((lengths + penalties) * scale**2 * shrink, 1e38).astype(np.float32)
        constants = cache(lambda where: [put(it, where) for it in (centre, halves, offsets)])

        def step(batch: slice, where: torch.device) -> tuple[Indices, Floats]:
            origin, *centroids = constants(where)
            points = ((put(rows[batch], where) - origin) * scale).float()
            norms = points.square().sum(dim=1)
            points = points.nan_to_num().clamp(-_MAX_HALF, _MAX_HALF).half()
            two_least = _two_least
            if self.is_fused and where is not HOST:
                from unsupervised_core.engine.devices.fused import two_least
            labels, seconds = two_least(points, *centroids)
            bounds = torch.where(norms < _MAX_HALF**2, seconds + norms * shrink, -torch.inf)
            return labels.int().cpu().numpy(), bounds.cpu().numpy()

        size = _BATCH_VALUES // (dims + (0 if self.is_fused else len(vectors)))
        labels, bounds = map(
            np.concatenate, zip(*self.in_batches(step, len(rows), size), strict=True)
        )
        return labels, (bounds.astype(np.float64) - underflow) / scale**2

    def sums(
        self, rows: Reals, labels: Indices, squares: Doubles, vectors: Reals, others: Reals
    ) -> tuple[Doubles, Doubles]:
        """By label, add up `row - vector`, and the `squares` that going to the other would save.

        `squares` are the rows' squared distances to their vectors. No other is farther than they.
        """
        count, dims = vectors.shape
        # In a unit that is a power of two, each row lies within about 1 of its vector.
        lengths = np.sqrt(np.bincount(labels, squares, count))
        limit = np.finfo(rows.dtype).maxexp - 2
        units = np.ldexp(1.0, np.frexp(lengths)[1].clip(-limit, limit))
        scaled = (squares / units[labels] ** 2).astype(rows.dtype)
        arrays = vectors / 2, others / 2, (2 / units).astype(rows.dtype)[:, None]
        constants = cache(lambda where: [put(it, where) for it in arrays])
        totals = np.zeros((count, dims + 1), np.int64)

        def step(batch: slice, where: torch.device) -> None:
            own, other, per_unit = constants(where)
            which = put(labels[batch], where).long()
            points = put(rows[batch], where) / 2  # so that no difference overflows
            to_other = ((points - other[which]) * per_unit[which]).square().sum(dim=1)
            savings = (put(scaled[batch], where) - to_other).clamp(min=0)
            terms = torch.cat([(points - own[which]) * per_unit[which], savings[:, None]], dim=1)
            terms = terms.mul_(2.0**_FRACTION_BITS).round_().long()
            totals[:] += terms.new_zeros(totals.shape).index_add_(0, which, terms).cpu().numpy()

        self.in_batches(step, len(rows), _BATCH_VALUES // (2 * dims))
        sums = totals * (units[:, None] / 2.0**_FRACTION_BITS)
        return sums[:, :-1], sums[:, -1] * units

    def top_k(
        self,
        queries: NDArray[np.uint8],
        origin: Any,
        candidates: Candidates,
        k: int,
        probes: Indices | None = None,
    ) -> tuple[Floats, Indices]:
        """The (q, k) least scores of `queries - origin`, and their candidates, the best first.

        `probes` has (q, p) distinct cells for each query; without it, there is one cell. Places
        that stay empty have an infinite score. Products are exact up to 2**24.
        """
        count, dims = candidates.codes.shape
        cells = np.zeros((len(queries), 1), np.int32) if probes is None else probes
        starts = np.array([0, count]) if candidates.starts is None else candidates.starts
        width = -(-count // (len(starts) - 1))
        # The number after the last pads a tile, and stands for a candidate that is infinitely far.
        offsets = np.append(candidates.offsets, np.inf).astype(np.float32)
        scales = np.append(candidates.scales, 0).astype(np.float32)
        arrays = candidates.codes, scales, offsets, np.full(dims, origin, np.float32)
        constants = cache(lambda where: [put(it, where) for it in arrays])

        def step(batch: slice, where: torch.device) -> tuple[Floats, Indices]:
            codes, scales, offsets, zero = constants(where)
            points, size = put(queries[batch], where), batch.stop - batch.start
            best = torch.full((size + 1, k), torch.inf, dtype=torch.float32, device=where)
            found = torch.zeros((size + 1, k), dtype=torch.int64, device=where)
            for tiles in _tiles(cells[batch], starts, width, dims):
                who, among = (put(it, where) for it in tiles)
                left = points[who.clamp(max=size - 1)].float() - zero
                scores = torch.bmm(left, codes[among.clamp(max=count - 1)].float().transpose(1, 2))
                scores = scores.mul_(scales[among][:, None]).add_(offsets[among][:, None])
                scores, at = scores.topk(min(k, width), dim=2, largest=False)
                numbers = among.gather(1, at.flatten(1)).view(at.shape)
                scores, at = torch.cat([best[who], scores], dim=2).topk(k, dim=2, largest=False)
                best[who], found[who] = scores, torch.cat([found[who], numbers], 2).gather(2, at)
            return best[:-1].cpu().numpy(), found[:-1].int().cpu().numpy()

        parts = self.in_batches(step, len(queries), _BATCH_VALUES // (width + dims + 4 * k))
        scores, numbers = map(np.concatenate, zip(*parts, strict=True))
        return scores, numbers


def put(array: NDArray[Any], where: torch.device) -> torch.Tensor:
    """Copy an array, which may be read-only, to a device."""
    return torch.tensor(np.ascontiguousarray(array), device=where)


def _two_least(rows: Any, centroids: Any, offsets: Any) -> tuple[Any, Any]:
    """For each row, where `offset - 2 * product` is least, and its second least value."""
    scores = torch.addmm(offsets, rows.float(), centroids.float().T, alpha=-2)
    labels = scores.argmin(dim=1)
    return labels, scores.scatter_(1, labels[:, None], torch.inf).amin(dim=1)


def _tiles(
    probes: Indices, starts: Integers, width: int, dims: int
) -> Iterator[tuple[Integers, Integers]]:
    """Cut the probes into tiles of one size, so that one product serves many cells.

    Yield the (tiles, height) queries and the (tiles, width) candidates, each padded with the number
    after the last. No query is in two of the tiles that come together.
    """
    for column in probes.T:
        order, counts = np.argsort(column, kind="stable"), np.bincount(column)
        height = -(-len(column) // int(np.count_nonzero(counts)))
        tiles, ends = -(-counts // height), np.cumsum(counts)
        cells = np.repeat(np.arange(len(counts)), tiles)  # of each tile
        ranks = np.arange(len(cells)) - (np.cumsum(tiles) - tiles)[cells]
        at = ((ends - counts)[cells] + height * ranks)[:, None] + np.arange(height)
        who = np.where(at < ends[cells, None], order.take(at, mode="clip"), len(column))
        # As many as take the memory of one cell that all the queries probe.
        most = 1 + len(column) * (width + dims) // (height * (width + dims) + width * dims)
        firsts, stops = starts[cells], starts[cells + 1]
        while (is_left := firsts < stops).any():
            who, firsts, stops = who[is_left], firsts[is_left], stops[is_left]
            among = firsts[:, None] + np.arange(width)
            among[among >= stops[:, None]] = starts[-1]
            yield from ((who[part], among[part]) for part in spans(len(who), most))
            firsts = firsts + width
