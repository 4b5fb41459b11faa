"""TEMPORARY"""

# ruff: noqa
from unsupervised_core.clustering.records import Clustering as Clustering
from unsupervised_core.clustering.records import Novelty as Novelty
from unsupervised_core.clustering.records import Trial as Trial

__all__ = ["Clustering", "Novelty", "Trial"]
