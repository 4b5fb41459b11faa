"""TEMPORARY."""

from unsupervised_core.labels.importing.spelling import canonical_form

likeness = canonical_form
