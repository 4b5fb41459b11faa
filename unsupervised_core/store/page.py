"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.report.records import Page as Page

__all__ = ["Page"]
