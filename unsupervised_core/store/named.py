"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.clustering.names.given import given_names as given_names
from unsupervised_core.clustering.names.given import with_names as with_names

__all__ = ["given_names", "with_names"]
