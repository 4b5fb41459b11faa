"""Choose the model, and say why.

Picked labels lie far apart by design, so a label that is left out has no like among the rest, and
cross-validation says little about the other items. While labels are few, the choice is a rule.
With more, softmax regression takes over only where it wins by more than that bias can explain.
"""

import numpy as np

from unsupervised_core.blocks.labels.review import VOTERS
from unsupervised_core.errors import InputError
from unsupervised_core.stages.labels.models import SOFTMAX_CLASSES, Models
from unsupervised_core.store.predictions import Choice, Model

# Models of classes are compared from so many labels on, in all and in the typical class.
_ENOUGH, _ENOUGH_A_CLASS = 50, 5
_ENOUGH_QUANTITIES = 4
# Spreading makes fewer errors than the vote that stands in for it in the comparison.
_CLEAR_LEAD = 0.85
_STANDARD_ERRORS = 2


def choose(models: Models) -> Choice:
    asked, neighbors = models.request.model, _neighbors(models)
    if asked == "spread" and not models.lists:
        raise InputError(
            "--model spread needs the neighbour graph, and this store has none. "
            "Run again with --neighbors 10, or choose another model."
        )
    if asked == "softmax" and len(models.counts) > SOFTMAX_CLASSES:
        raise InputError(
            f"--model softmax takes up to {SOFTMAX_CLASSES:,} classes, and the labels have "
            f"{len(models.counts):,}. Choose spread or knn."
        )
    if asked:
        return Choice(asked, "as asked", neighbors)
    return Choice(*(_for_classes if models.is_class else _for_quantities)(models), neighbors)


def _can_compare(models: Models) -> bool:
    if not models.is_class:
        return len(models.lessons) >= _ENOUGH_QUANTITIES
    return len(models.lessons) >= _ENOUGH and np.median(models.counts) >= _ENOUGH_A_CLASS


def _neighbors(models: Models) -> int:
    """Where a class has one or two labels, more voters only outvote it."""
    tried = VOTERS[int(models.review.errors.argmin())] if _can_compare(models) else 1
    return min(models.request.neighbors or tried, len(models.lessons))


def _for_classes(models: Models) -> tuple[Model, str]:
    near: Model = "spread" if models.lists else "knn"
    why = (
        "it learns from unlabelled items too"
        if models.lists
        else "the store has no neighbour graph"
    )
    if not 1 < len(models.counts) <= SOFTMAX_CLASSES:
        return near, why
    if not _can_compare(models):
        return near, f"{why}, and the labels are too few to compare models on"
    labels = len(models.lessons)
    vote, (softmax, tried) = models.review.errors.min() / labels, models.try_softmax()
    noise = _STANDARD_ERRORS * np.sqrt(vote * (1 - vote) / labels + softmax * (1 - softmax) / tried)
    if softmax < (min(_CLEAR_LEAD * vote, vote - noise) if models.lists else vote):
        return "softmax", "it predicts held-out labels better than their neighbours do"
    return near, f"{why}, and softmax regression is not clearly better on held-out labels"


def _for_quantities(models: Models) -> tuple[Model, str]:
    if not _can_compare(models):
        return "knn", "the labels are too few to compare models on"
    if models.line.error < models.review.errors.min() / len(models.lessons):
        return "linear", "it predicts held-out labels better than their neighbours do"
    return "knn", "neighbours predict held-out labels better than linear regression does"
