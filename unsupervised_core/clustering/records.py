"""What a manifest records of a clustering. The fields' names are stored JSON keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Literal

from unsupervised_core.types import StoredFile

# A centroid resembles the items that make up this share of its cluster.
REVEALING_SHARE = 0.1


@dataclass(frozen=True)
class Trial:
    """One number of clusters that `--clusters auto` tried."""

    clusters: int
    score: float  # the silhouette of the graph-smoothed vectors; higher is better
    silhouette: float  # and that of the plain ones


@dataclass(frozen=True)
class Novelty:
    """How far a run's new items lie from the last run's centroids, in the metric's units."""

    items: int
    median: float
    usual_median: float  # of the last run's own items
    usual_limit: float  # and their 95th percentile
    far_share: float  # of the new items, the novel ones beyond that; usually about 0.05


@dataclass(frozen=True)
class Edit:
    """A person's merge or split, with what it takes to undo it."""

    kind: Literal["merge", "split"]
    before: tuple[int, ...]  # cluster ids, of which the first lasts
    after: tuple[int, ...]
    themes: tuple[int | None, ...]  # those of `before`
    members: StoredFile | None = None  # of a merge: each `key` with the `cluster` that it had


def pinned_parts(edits: Sequence[Edit]) -> tuple[dict[int, int], int]:
    """The clusters that these edits leave, with their parts, and the fitted ones that they took."""
    parts, taken = dict[int, int](), 0
    for edit in edits:
        taken += sum(it not in parts for it in edit.before)
        total = sum(parts.pop(it, 1) for it in edit.before)
        parts |= dict.fromkeys(edit.after, ceil(total / len(edit.after)))
    return parts, taken


@dataclass(frozen=True)
class Clustering:
    SECTION: ClassVar[str] = "clustering"

    centroids: StoredFile  # safetensors: vectors and ids; perhaps bias, anchors and owners
    next_id: int
    median: float  # of the items' distances to their centroids, when those were last refreshed
    limit: float  # and their 95th percentile
    changes: int = 0  # the items that have come, gone or been edited since then
    items: int | None = None  # that the run held when it committed; an erasure leaves fewer
    next_theme: int = 0  # the next new theme's id
    voted: bool = False  # whether the neighbours voted on the members
    edits: tuple[Edit, ...] = ()  # oldest first; every later run carries them
    # The last choice of `--clusters auto`, which later runs carry forward.
    trials: tuple[Trial, ...] = ()
    chosen: int | None = None
    chosen_from: int | None = None  # the number of items at that time
    has_structure: bool = True  # False if the items clustered no better than noise does
    novelty: Novelty | None = None  # None without new items, or old centroids to measure from
