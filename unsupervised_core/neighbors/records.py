"""What a manifest records of the neighbour index.

The fields' names are stored as JSON keys, but for those in `_STORED_KEYS`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from pydantic import with_config

from unsupervised_core.types import Metric, StoredFile

_STORED_KEYS = {"probe_radius": "reach", "quantizer": "districts"}


@dataclass(frozen=True)
class StoredShard:
    rows: StoredFile
    cells: StoredFile


@with_config(alias_generator=lambda name: _STORED_KEYS.get(name, name), serialize_by_alias=True)
@dataclass(frozen=True)
class StoredIndex:
    """The index of the items that a build saw. It may still hold some that have since gone."""

    SECTION: ClassVar[str] = "index"

    dims: int
    metric: Metric
    neighbors: int  # the k that `nprobe` and `probe_radius` were calibrated for
    recall: float  # the target
    probe_radius: float | None  # A query probes the shards with a gap below so many search radii.
    quantizer: StoredFile
    shards: tuple[StoredShard, ...]
    nprobe: int | None = None  # the cells that a query probes in a shard; None for an exact search
    sample: StoredFile | None = None  # on which later runs measure the lists' recall
    delta: StoredIndex | None = None  # of the items that have come since the build
    updates: int = 0  # since the build
    changes: int = 0  # the items that those updates inserted or deleted


@dataclass(frozen=True)
class StoredGraph:
    """An index with the k-NN graph of the items."""

    index: StoredIndex
    tables: tuple[StoredFile, ...]  # the table `neighbors`, if the job wants it
    recall: float | None  # of those lists, measured on a sample
