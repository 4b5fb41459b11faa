from unsupervised_core.stages.labels.desk import Desk
from unsupervised_core.store.work import Work


def follow_predictions(desk: Desk, work: Work) -> Work:
    return work
