from sklearn.utils.estimator_checks import parametrize_with_checks

from unsupervised_core.clustering.estimator import CompetitiveLearning, KMeans


@parametrize_with_checks([KMeans(), CompetitiveLearning()])
def test_follows_the_conventions_of_scikit_learn(estimator, check):
    check(estimator)
