"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.neighbors.item_search import describe as describe

__all__ = ["describe"]
