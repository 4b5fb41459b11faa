"""Group districts into shards."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.coarse_quantizer import Districts
from unsupervised_core.neighbors.kernels.routing import homes
from unsupervised_core.types import Floats, Integers

_OVERFILL = 1.25  # districts come whole, so a shard may exceed its share by this much
_UNDERFILL = 0.05  # the rows of a shard smaller than this share go to the others


def pack(centroids: Floats, sample: Floats, shards: float) -> Districts:
    """Group neighbouring centroids into about `shards` shards with equal shares of the sample."""
    centroids = np.unique(centroids, axis=0)
    while True:
        apart = Districts(centroids, np.arange(len(centroids)), np.ones(len(centroids), np.int64))
        labels = homes(apart, sample, np.zeros(len(sample), np.int64))
        loads = np.bincount(labels, minlength=len(centroids)) * shards / len(sample)
        groups = _bisect(np.flatnonzero(loads), centroids.astype(np.float64), loads)
        filled = [group for group in groups if loads[group].sum() >= _UNDERFILL]
        if len(filled) == len(groups):
            break
        centroids = centroids[np.concatenate(filled)]
    spreads = np.array([np.ceil(loads[group].sum() / _OVERFILL) for group in groups], np.int64)
    sizes = [len(group) for group in groups]
    firsts = np.repeat(np.cumsum(spreads) - spreads, sizes)
    return Districts(centroids[np.concatenate(groups)], firsts, np.repeat(spreads, sizes))


def _bisect(members: Integers, centroids: NDArray[Any], loads: NDArray[Any]) -> list[Integers]:
    """Halve a group across its longest axis until each part fits a shard or is one district."""
    load = loads[members].sum()
    if load <= _OVERFILL or len(members) == 1:
        return [members]
    centred = centroids[members] - centroids[members].mean(axis=0)
    along = centred @ centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(8):  # power iteration
        along = centred @ (centred.T @ (along / np.abs(along).max()))
    members = members[np.argsort(along, kind="stable")]
    parts = max(2, round(load))
    cut = 1 + np.abs(np.cumsum(loads[members])[:-1] - load * (parts // 2) / parts).argmin()
    return _bisect(members[:cut], centroids, loads) + _bisect(members[cut:], centroids, loads)
