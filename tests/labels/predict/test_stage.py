from unsupervised_core.labels.encoding import QuantityEncoder
from unsupervised_core.labels.predict.models import Models
from unsupervised_core.labels.predict.stage import _model_digest
from unsupervised_core.labels.predict.tasks.training_set import SegmentSummary, TrainingSet
from unsupervised_core.labels.records import PredictionRequest


def test_a_models_digest_is_the_one_that_stores_already_hold():
    training = TrainingSet(None, "", "cosine", 8, 0, QuantityEncoder(",", "kg"), (), (0, 1))
    models = Models(None, training, None, (), PredictionRequest("knn"), recall=0.95)
    segments = [(1, "a"), (0, "without labels"), (2, "b")]
    summaries = [SegmentSummary(*it, "", None, 0, 0) for it in segments]
    assert _model_digest(models, summaries) == "ea095f22e4fc9cddcf9a2943"
