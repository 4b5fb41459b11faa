"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.duplicates.records import Columns as Columns
from unsupervised_core.duplicates.records import Findings as Findings
from unsupervised_core.duplicates.records import RULES as RULES
from unsupervised_core.duplicates.records import Signatures as Signatures

__all__ = ["Columns", "Findings", "RULES", "Signatures"]
