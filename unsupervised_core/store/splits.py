"""TEMPORARY."""

from unsupervised_core.labels.records import SPLIT_NAMES
from unsupervised_core.labels.records import SetAside as SetAside
from unsupervised_core.labels.records import Splits as Splits

NAMES = SPLIT_NAMES
