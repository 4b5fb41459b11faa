"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.store.blocklist import Blocklist as Blocklist
from unsupervised_core.store.rejects import forgotten_rejects as as_rejects

__all__ = ["Blocklist", "as_rejects"]
