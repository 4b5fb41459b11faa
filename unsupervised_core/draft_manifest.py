"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.context import build_manifest as manifest_of

__all__ = ["manifest_of"]
