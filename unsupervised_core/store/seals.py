"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.checksums import PLACEHOLDER as BLANK
from unsupervised_core.store.checksums import METADATA as METADATA

__all__ = ["BLANK", "METADATA"]
