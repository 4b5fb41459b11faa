"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.neighbors.records import StoredIndex as StoredIndex
from unsupervised_core.neighbors.records import StoredShard as StoredShard
from unsupervised_core.neighbors.records import from_points as from_points
from unsupervised_core.neighbors.records import to_points as to_points
from unsupervised_core.neighbors.records import write_shard as write_shard
from unsupervised_core.neighbors.records import open_writer as open_writer

__all__ = ["StoredIndex", "StoredShard", "from_points", "to_points", "write_shard", "open_writer"]
