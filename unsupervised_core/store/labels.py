"""TEMPORARY."""

from unsupervised_core.labels.records import Labels as Labels
