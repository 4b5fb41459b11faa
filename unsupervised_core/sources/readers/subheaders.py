"""TEMPORARY."""

from unsupervised_core.sources.readers.headers import EXTRA_HEADER_ROW as REASON  # noqa: F401
