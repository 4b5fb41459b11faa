"""What a manifest keeps of a clustering."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Trial:
    """One number of clusters that `--clusters auto` tried."""

    clusters: int
    score: float  # higher is better


@dataclass(frozen=True)
class Clustering:
    centroids: StoredFile  # safetensors: vectors, ids and perhaps bias
    next_id: int
    trials: tuple[Trial, ...] = ()
