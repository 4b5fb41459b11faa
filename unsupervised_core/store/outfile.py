"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.output_files import HTML_SUFFIXES as PAGES
from unsupervised_core.store.output_files import checked_target as checked_target
from unsupervised_core.store.output_files import is_input as is_input
from unsupervised_core.store.output_files import report_cache as page_cache
from unsupervised_core.store.output_files import replacing as replacing

__all__ = ["PAGES", "checked_target", "is_input", "page_cache", "replacing"]
