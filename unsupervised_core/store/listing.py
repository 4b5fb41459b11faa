"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.ingest.records import Listing as Listing
from unsupervised_core.ingest.records import read_hashes as read_hashes
from unsupervised_core.ingest.records import write_hashes as write_hashes

__all__ = ["Listing", "read_hashes", "write_hashes"]
