"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import Audits as Audits

__all__ = ["Audits"]
