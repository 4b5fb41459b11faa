"""Follow a rolling window whose topics change: `python -m benchmarks.drift [DATA...]`.

The window has 25,000 rows. Each night the oldest 1,000 go and 1,000 come, one topic starts and one
stops. After 25 nights the clusters are scored against the topics, beside a fresh fit to the last
window. The nights are played in memory, with the tasks that a run uses to refresh its centroids.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

from benchmarks import datasets
from unsupervised_core.clustering.kernels.centroids import Centroids, assign
from unsupervised_core.clustering.kernels.id_matching import NEW, carry_ids, count_overlaps
from unsupervised_core.clustering.tasks.fit import choose_count, fit
from unsupervised_core.clustering.tasks.rows import StoredRows
from unsupervised_core.clustering.tasks.warm_start import PreviousClusters, refresh
from unsupervised_core.numerics.distances import to_squared_euclidean

NIGHTS, ACTIVE = 25, 20  # The window holds as many nights' rows, which come from so many topics.
TOPICS = ACTIVE + NIGHTS


@dataclass(frozen=True)
class Chunk:
    vectors: np.ndarray
    ids: np.ndarray

    def rows(self):
        return self.vectors

    def old_ids(self):
        return self.ids


class State:
    """The outcome of one run: vectors in memory, and the cluster ids that they have."""

    def __init__(self, X, centroids: Centroids, ids, next_id):
        found = assign(X, centroids)
        self.X, self.centroids, self.ids, self.labels = X, centroids, ids, found.labels
        self.next_id = max(next_id, ids.max() + 1)
        self.clusters = ids[found.labels]
        self.limit = np.quantile(found.distances, 0.95)
        self.inertia = to_squared_euclidean(found.distances.astype(float), centroids.metric).sum()

    @classmethod
    def first(cls, X, count, metric="euclidean", **settings):
        if count == "auto":
            choice = choose_count(X, metric, seed=0)
            count = choice.count
            settings["start"] = None if choice.means is None else Centroids(choice.means, metric)
        return cls(X, fit(X, count, metric=metric, **{"seed": 0} | settings), np.arange(count), 0)

    def then(self, added=None, kept=slice(None), edited=None, free=False, chunks=1):
        """The next night: the `kept` rows, perhaps with `edited` values, and then the `added`."""
        old = (self.X if edited is None else edited)[kept]
        X = old if added is None else np.concatenate([old, added], dtype=np.float32)
        old_ids = np.append(self.clusters[kept], np.full(len(X) - len(old), NEW)).astype(np.int64)
        parts = list(map(Chunk, np.array_split(X, chunks), np.array_split(old_ids, chunks)))
        rows = StoredRows(parts, [len(it.ids) for it in parts], X.shape[1], self.centroids.metric)
        last = PreviousClusters(self.centroids, self.ids, self.limit)
        centroids = refresh(rows, last, is_k_free=free, seed=0)
        last.mark_novel(X, old_ids)
        overlaps = count_overlaps(assign(X, centroids).labels, old_ids)
        ids = carry_ids(overlaps, len(centroids.vectors), self.next_id)
        return State(X, centroids, ids, self.next_id)


def gaussians(topics: np.ndarray) -> tuple[np.ndarray, str]:
    """Round groups of one size, which touch."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(TOPICS, 32))
    return np.float32(centres[topics] + random.normal(size=(len(topics), 32))), "euclidean"


def directions(topics: np.ndarray) -> tuple[np.ndarray, str]:
    """Like embedded texts: topics in themes of five, each with its own spread and long axes."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(TOPICS, 64)) + random.normal(size=(9, 64))[np.arange(TOPICS) % 9]
    axes, spreads = random.normal(0, 0.4, (TOPICS, 4, 64)), random.uniform(1, 1.8, (TOPICS, 1))
    along = np.einsum("na,nad->nd", random.normal(size=(len(topics), 4)), axes[topics])
    noise = spreads[topics] * random.normal(size=along.shape)
    return np.float32(centres[topics] + along + noise), "cosine"


def _real(X: np.ndarray, metric: str, topics: np.ndarray) -> tuple[np.ndarray, str]:
    """No published classes are both many and large, so a topic is a k-means cluster of all rows.

    Its rows are drawn with replacement.
    """
    labels, random = State.first(X, TOPICS, metric, seed=1).labels, np.random.default_rng(0)
    rows = np.empty(len(topics), np.int64)
    for topic in range(TOPICS):
        places = np.flatnonzero(topics == topic)
        rows[places] = random.choice(np.flatnonzero(labels == topic), len(places))
    return X[rows], metric


DATA: dict[str, Callable[[np.ndarray], tuple[np.ndarray, str]]] = {
    "gaussians": gaussians,
    "directions": directions,
    "fashion": lambda topics: _real(datasets.fashion(), "euclidean", topics),
    "wordnet": lambda topics: _real(datasets.wordnet(), "cosine", topics),
}


def play(data: str, count: int | str, nightly: int = 1000) -> dict[str, float]:
    window = NIGHTS * nightly
    oldest = np.repeat(np.arange(1 - NIGHTS, NIGHTS + 1).clip(0), nightly)  # active topic, by row
    topics = oldest + np.random.default_rng(1).integers(ACTIVE, size=len(oldest))
    X, metric = DATA[data](topics)
    state, kept = State.first(X[:window], count, metric), []
    first_k = len(state.ids)
    for start in range(window, len(X), nightly):
        added = X[start : start + nightly]
        before, state = state, state.then(added, slice(nightly, None), free=count == "auto")
        kept.append((state.clusters[:-nightly] == before.clusters[nightly:]).mean())
    fresh = State.first(state.X, count, metric)
    return {
        "First k": first_k,
        "Last k": len(state.ids),
        "Fresh k": len(fresh.ids),
        "NMI": normalized_mutual_info_score(topics[window:], state.labels),
        "Fresh NMI": normalized_mutual_info_score(topics[window:], fresh.labels),
        "Inertia / fresh": state.inertia / fresh.inertia,
        "Ids kept, mean": np.mean(kept),
        "Worst night": min(kept),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(DATA), help=", ".join(DATA))
    parser.add_argument("--clusters", nargs="+", default=["auto", "30"])
    arguments = parser.parse_args()
    cases = [(data, count) for data in arguments.data for count in arguments.clusters]
    for number, (data, count) in enumerate(cases):
        found = play(data, count if count == "auto" else int(count))
        if not number:
            print(f"| Data | `--clusters` | {' | '.join(found)} |\n|---|---|{'--:|' * len(found)}")
        cells = (f"{it:.3f}" if isinstance(it, float) else str(it) for it in found.values())
        print(f"| {data} | {count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
