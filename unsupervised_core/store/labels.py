"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import CHECK as CHECK
from unsupervised_core.labels.records import Labels as Labels
from unsupervised_core.labels.records import WORDS as WORDS
from unsupervised_core.labels.records import checks as checks

__all__ = ["CHECK", "Labels", "WORDS", "checks"]
