"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import Book as Book

__all__ = ["Book"]
