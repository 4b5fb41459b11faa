"""k-means and competitive learning as scikit-learn estimators, for NumPy and Dask arrays."""

from unsupervised_core.clustering.estimator.competitive import CompetitiveLearning
from unsupervised_core.clustering.estimator.kmeans import KMeans

__all__ = ["CompetitiveLearning", "KMeans"]
