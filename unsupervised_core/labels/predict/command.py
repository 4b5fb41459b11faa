"""`uc.predict`: predict a label for every item."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal, get_args

import pyarrow as pa

from unsupervised_core.arguments import checked
from unsupervised_core.engine.cluster.on_demand import Workers
from unsupervised_core.errors import InputError
from unsupervised_core.features.queries import check_encoder
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.predict.stage import predict_as_requested
from unsupervised_core.labels.records import (
    Accuracy,
    MedianError,
    Model,
    PredictionRequest,
    Task,
    Weights,
    Work,
)
from unsupervised_core.labels.transaction import transact
from unsupervised_core.neighbors.item_search import ItemIndex
from unsupervised_core.store.cache import CachedFiles
from unsupervised_core.types import Encoder, Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client

_MAX_NEIGHBORS = 100
_PREVIEWS = 5


@dataclass(frozen=True)
class Predicted:
    """How `predict` went. The predictions themselves are the store's table `predictions`."""

    task: Task
    model: Model
    reason: str
    """Why this model was chosen."""
    neighbors: int
    """How many neighbours vote, under knn."""
    items: int
    labelled: int
    learned: int
    """The labels that the model learned from: none of the audit, and none outside train."""
    classes: int
    named: int
    """The class names that the model learned from."""
    untaught: int
    """Classes that only the other labels have, and which are therefore never predicted."""
    gaps: int
    """Missing values such as NA among quantities, whose items are predicted instead."""
    train_only: bool
    accuracy: Accuracy | None
    """For classes, if an audit measures it."""
    error: MedianError | None
    """For quantities, if an audit measures it."""
    unmeasured: str
    """Why there is neither an accuracy nor an error."""
    second_look: pa.Table
    """Labels at odds with their neighbours, worst first: id, label, suggestion, score, key."""
    previews: tuple[str, ...]
    """A line of text for each of the first few of those items."""


@checked
def predict(
    store: str | os.PathLike[str],
    model: Model | Literal["auto"] = "auto",
    *,
    classes: Sequence[str] | None = None,
    encoder: Encoder | None = None,
    task: Task | Literal["auto"] = "auto",
    neighbors: int | None = None,
    weights: Weights = "distance",
    decimal: Literal[".", ","] | None = None,
    learn_audit: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Predicted:
    """Predict a label for every item, from labels or class names. Later runs keep them current.

    | Model | Predicts | Method | Limit |
    |---|---|---|---|
    | `spread` | Both | Label propagation; `knn` where none arrives | Needs the neighbour graph |
    | `knn` | Both | The vote or mean of the nearest labelled items | Exact up to 6,000 labels |
    | `softmax` | Classes | Multinomial logistic regression | 1,000 classes; 2 million weights |
    | `linear` | Quantities | Ridge regression | 4,096 dimensions |

    There may be up to 100,000 classes. A confidence puts likely errors last, but is not a
    calibrated probability. Once the store is split, models learn from train alone.

    Args:
        store: The store's folder or URL.
        model: With "auto", classes get `spread`, unless there are 50 labels and `softmax` is
            clearly better on held-out ones. Quantities get the better of `linear` and `knn`.
        classes: Names to predict from, with or without labels, in a store of texts or of a joint
            model such as `siglip`. The store remembers them, until an empty list drops them.
        encoder: For `classes`, the encoder object that the store was made with, if it was one.
        task: Whether numbers are class codes or quantities, where the labels leave it open. The
            store remembers the answer.
        neighbors: How many labelled items vote under `knn`, up to 100. The default is whichever of
            1, 3, 5 and 10 best predicts each label from the others, or 1 while labels are few.
        weights: Whether a vote under `knn` counts 1 / distance, or all count the same.
        decimal: The decimal mark of labels such as 1,250. The store remembers it.
        learn_audit: Learn from the audit's labels too, and state no accuracy.
        workers: This, `memory_limit`, `scheduler`, `client` and `progress` are as in `pick`.
    """
    for flag, value, choices in (
        ("--model", model, ("auto", *get_args(Model))),
        ("--task", task, ("auto", *get_args(Task))),
        ("--weights", weights, get_args(Weights)),
        ("--decimal", decimal or ".", (".", ",")),
    ):
        if value not in choices:
            raise InputError(f"{flag} cannot be {value!r}. Choose from: {' '.join(choices)}")
    if neighbors is not None and neighbors not in range(1, _MAX_NEIGHBORS + 1):
        raise InputError(
            f"--neighbors cannot be {neighbors!r}. Give a number from 1 to {_MAX_NEIGHBORS}."
        )
    if model != "knn" and (neighbors or weights != "distance"):
        raise InputError("--neighbors and --weights say how neighbours vote. Add --model knn.")
    if (model, task) in (("softmax", "quantities"), ("linear", "classes")):
        other = "linear" if model == "softmax" else "softmax"
        raise InputError(f"--model {model} cannot predict {task}. Choose --model {other}.")
    asked_model, asked_task = None if model == "auto" else model, None if task == "auto" else task
    request = PredictionRequest(asked_model, asked_task, neighbors, weights, decimal, learn_audit)
    names = None if classes is None else _class_names(classes)

    def step(context: LabelContext, work: Work) -> tuple[Work, Predicted]:
        if encoder is not None:
            check_encoder(context.files, context.manifest, encoder)
        work = predict_as_requested(context, work, request, names, encoder)
        return work, _result(context, work)

    return transact(store, step, progress, Workers(workers, memory_limit, scheduler, client))


def _class_names(given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(sorted({str(it).strip() for it in given} - {""}))
    if len(names) == 1:
        raise InputError("--class needs two names or more, since every item gets one of them.")
    if not all(name.isprintable() for name in names):
        raise InputError("A name of --class holds a control character, or bytes that are not text.")
    return names


def _result(context: LabelContext, work: Work) -> Predicted:
    predictions = work.predictions
    assert predictions
    assert predictions.second_look
    second_look = context.files.read_table(predictions.second_look)
    keys = second_look["key"][:_PREVIEWS].to_numpy()
    index = ItemIndex(CachedFiles.of(context.files), context.manifest)
    previews = index.describe(keys)["preview"].to_pylist() if len(keys) else []
    values = vars(predictions) | vars(predictions.choice)
    values |= {
        "items": context.manifest.counts.items,
        "labelled": work.label_count,
        "named": predictions.named,
        "train_only": predictions.train_only,
        "second_look": second_look,
        "previews": tuple(previews),
    }
    return Predicted(**{field.name: values[field.name] for field in fields(Predicted)})
