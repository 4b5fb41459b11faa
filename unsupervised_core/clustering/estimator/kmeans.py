"""k-means as a scikit-learn estimator."""

from unsupervised_core.clustering.estimator.base import CentroidModel


class KMeans(CentroidModel):
    """Mini-batch k-means for NumPy and Dask arrays. No cluster ends empty.

    Parameters
    ----------
    n_clusters : int
    metric : "euclidean" or "cosine"
        Under cosine, rows count by their direction and the centres have unit length.
    init : "k-means++" or an array of shape (n_clusters, n_features)
        Given centres are continued from, and each keeps its number.
    n_init : "auto" or int
        Starts to choose the best from. "auto" makes up to 8 where they cost little.
    max_iter : int or None
        The most passes over all rows, after the steps on a sample. None allows 300.
    tol : float or None
        Stop when a pass saves less than this share of the inertia. None is 1e-3, or 1e-5 for
        small data.
    random_state : int, RandomState or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The sum of squared distances to the centres; under cosine, between unit vectors.
    counts_ : array of shape (n_clusters,)
        The rows that each cluster has won, over all calls of `partial_fit`.
    n_iter_ : int
    """

    _method = "kmeans"
