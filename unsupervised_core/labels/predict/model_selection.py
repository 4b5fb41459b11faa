"""Choose the model, and say why.

Picked labels lie far apart by design, so a label that is left out has no like among the rest, and
cross-validation says little about the other items. While labels are few, the choice is a rule.
With more, softmax regression takes over only where it wins by more than that bias can explain.
"""

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.labels.predict.models import Models
from unsupervised_core.labels.predict.tasks.leave_one_out import VOTERS
from unsupervised_core.store.predictions import Choice, Model

# Models of classes are compared from so many labels on, in all and in the typical class.
_ENOUGH, _ENOUGH_A_CLASS = 50, 5
_ENOUGH_QUANTITIES = 4
# Spreading makes fewer errors than the vote that stands in for it in the comparison.
_CLEAR_LEAD = 0.85
_STANDARD_ERRORS = 2
# One task solves a regression, and these keep it within a worker's usual memory.
_SOFTMAX_CLASSES, _SOFTMAX_SLOPES = 1000, 1 << 21
_LINEAR_DIMS = 4096


def choose(models: Models) -> Choice:
    if asked := models.request.model:
        if obstacle := _obstacle(models, asked):
            raise InputError(f"--model {asked} {obstacle}. Leave --model out, or choose knn.")
        return Choice(asked, "as asked", _neighbors(models))
    model, reason = (_for_classes if models.is_class else _for_quantities)(models)
    return Choice(model, reason, _neighbors(models))


def _obstacle(models: Models, model: Model) -> str | None:
    dims, classes = models.lessons.course.dims, len(models.counts)
    if model == "spread" and not models.lists:
        return "needs the neighbour graph, which --neighbors 0 leaves out"
    if model == "softmax" and classes > (most := min(_SOFTMAX_CLASSES, _SOFTMAX_SLOPES // dims)):
        return f"takes up to {most:,} classes with these features, and there are {classes:,}"
    if model == "linear" and dims > _LINEAR_DIMS:
        return f"takes up to {_LINEAR_DIMS:,} numbers an item, and the features have {dims:,}"
    return None


def _can_compare(models: Models) -> bool:
    if not models.is_class:
        return len(models.lessons) >= _ENOUGH_QUANTITIES
    return len(models.lessons) >= _ENOUGH and float(np.median(models.counts)) >= _ENOUGH_A_CLASS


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
    if len(models.counts) == 1 or _obstacle(models, "softmax"):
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
    if obstacle := _obstacle(models, "linear"):
        return "knn", f"linear regression {obstacle}"
    if models.line.error < models.review.errors.min() / len(models.lessons):
        return "linear", "it predicts held-out labels better than their neighbours do"
    return "knn", "neighbours predict held-out labels better than linear regression does"
