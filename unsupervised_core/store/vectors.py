"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.arrays import read_vectors as read_vectors
from unsupervised_core.store.arrays import to_column as to_column
from unsupervised_core.store.arrays import to_matrix as to_matrix

__all__ = ["read_vectors", "to_column", "to_matrix"]
