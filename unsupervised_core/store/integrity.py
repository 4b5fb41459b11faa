"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.manifest import verify_files as check_listed
from unsupervised_core.store.manifest import listed_files as listed

__all__ = ["check_listed", "listed"]
