"""The scikit-learn estimators."""

from unsupervised_core.clustering.estimator.competitive import CompetitiveLearning
from unsupervised_core.clustering.estimator.kmeans import KMeans

__all__ = ["CompetitiveLearning", "KMeans"]
