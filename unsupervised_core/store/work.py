"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import Work as Work
from unsupervised_core.store.manifest import table_version as stamp

__all__ = ["Work", "stamp"]
