"""TEMPORARY"""

from unsupervised_core.store.leases import *  # noqa: F403
