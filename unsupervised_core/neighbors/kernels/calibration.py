"""Choose how far a query searches other shards, from a sample's true neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unsupervised_core.neighbors.kernels.coarse_quantizer import GAP_PER_DISTANCE
from unsupervised_core.neighbors.kernels.quantization import Rows
from unsupervised_core.neighbors.kernels.recall import least_setting
from unsupervised_core.types import Doubles, Floats

# The share of the allowed misses that the search of a query's own shard may use, and of what that
# leaves, the share for shards that are not probed. The rest is for unprobed cells of the others.
OWN_SHARE, _SHARDS_SHARE = 0.6, 0.4
_MIN_REMOTE_PROBES = 4  # cells, however few of the sample's neighbours lie in other shards


@dataclass(frozen=True)
class TrueNeighbors:
    """The sample's nearest rows among those of one or more shards."""

    distances: Floats  # (q, k) nearest first
    shards: Rows  # (q, k) the shard of each
    cell_ranks: Rows  # (q, k) how many cells of that shard a query must probe to reach it
    own_radii: Floats  # (q,) the k-th distance in the query's own shard; 0 in any other

    @staticmethod
    def merge(*parts: TrueNeighbors) -> TrueNeighbors:
        distances, shards, ranks = (
            np.hstack([getattr(it, name) for it in parts])
            for name in ("distances", "shards", "cell_ranks")
        )
        best = np.argsort(distances, axis=1, kind="stable")[:, : parts[0].distances.shape[1]]
        distances, shards, ranks = (
            np.take_along_axis(it, best, axis=1) for it in (distances, shards, ranks)
        )
        return TrueNeighbors(
            distances, shards, ranks, np.max([it.own_radii for it in parts], axis=0)
        )

    def probe_radius(self, gaps: Doubles, misses: float) -> float:
        """The least radius that leaves no more than `misses` of these in shards not probed."""
        return min(GAP_PER_DISTANCE, 1.001 * least_setting(self._radii(gaps), misses) + 1e-3)

    def remote_settings(self, gaps: Doubles, misses: float, own: float) -> tuple[float, float]:
        """The probe radius, and the `nprobe` in other shards, that keep within `misses` in all.

        A query's own shard has missed the share `own` of the neighbours that it holds.
        """
        is_own = self.shards == gaps.argmin(axis=1)[:, None]
        misses = max(0, misses - own * is_own.mean())
        radius = self.probe_radius(gaps, _SHARDS_SHARE * misses)
        ranks = np.where(self._radii(gaps) > radius, np.inf, self.cell_ranks * ~is_own)
        return radius, max(_MIN_REMOTE_PROBES, least_setting(ranks, misses))

    def _radii(self, gaps: Doubles) -> Doubles:
        """(q, k) the probe radius that reaches each."""
        radii = np.maximum(self.own_radii, np.finfo(np.float32).tiny).astype(np.float64)
        return np.take_along_axis(gaps, self.shards, axis=1) / radii[:, None]
