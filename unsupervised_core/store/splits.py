"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.labels.records import EXAMPLES as EXAMPLES
from unsupervised_core.labels.records import NAMES as NAMES
from unsupervised_core.labels.records import SetAside as SetAside
from unsupervised_core.labels.records import Splits as Splits

__all__ = ["EXAMPLES", "NAMES", "SetAside", "Splits"]
