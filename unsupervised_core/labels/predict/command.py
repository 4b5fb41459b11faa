"""`uc.predict`."""

import os
from dataclasses import dataclass
from typing import Any, Literal, get_args

import pyarrow as pa

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.predict import step as predicting
from unsupervised_core.labels.transaction import Workers, sit
from unsupervised_core.pipeline.search import describe
from unsupervised_core.store.predictions import (
    Accuracy,
    Model,
    Request,
    Task,
    TypicalError,
    Weights,
)
from unsupervised_core.store.work import Work
from unsupervised_core.types import Integers, Progress, no_progress

MAX_NEIGHBORS = 100
PREVIEWS = 5


@dataclass(frozen=True)
class Predicted:
    """The predictions themselves are the store's table `predictions`."""

    task: Task
    model: Model
    reason: str
    neighbors: int  # that vote under knn
    items: int
    labelled: int
    learned: int  # labels; those of the audit are left out, and those outside the split train
    classes: int
    untaught: int  # classes that only the labels left out have, so that no item is predicted them
    gaps: int  # labels such as NA among quantities, whose items are predicted
    train_only: bool
    accuracy: Accuracy | None  # of classes, if an audit measures it
    error: TypicalError | None  # likewise of quantities
    unmeasured: str  # why there is neither
    second_look: pa.Table  # id, label, suggestion, score, key; worst first
    previews: tuple[str, ...]  # a line of text for each of its first few items


@checked
def predict(
    store: str | os.PathLike[str],
    model: Model | Literal["auto"] = "auto",
    *,
    task: Task | Literal["auto"] = "auto",
    neighbors: int | None = None,
    weights: Weights = "distance",
    decimal: Literal[".", ","] | None = None,
    learn_audit: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> Predicted:
    """Predict a label for every item from those that people gave. Later runs keep it up."""
    _check_choice("--model", model, ("auto", *get_args(Model)))
    _check_choice("--task", task, ("auto", *get_args(Task)))
    _check_choice("--weights", weights, get_args(Weights))
    _check_choice("--decimal", decimal or ".", (".", ","))
    request = Request(
        None if model == "auto" else model,
        None if task == "auto" else task,
        neighbors,
        weights,
        decimal,
        learn_audit,
    )
    _check(request)

    def step(desk: Desk, work: Work) -> tuple[Work, Predicted]:
        work = predicting.predict(desk, work, request)
        return work, _account(desk, work)

    return sit(store, step, Workers(workers, memory_limit, scheduler), progress)


def _check_choice(flag: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} cannot be {value!r}. Choose from: {' '.join(choices)}")


def _check(request: Request) -> None:
    if request.neighbors is not None and request.neighbors not in range(1, MAX_NEIGHBORS + 1):
        raise InputError(
            f"--neighbors cannot be {request.neighbors!r}. Give a number from 1 to {MAX_NEIGHBORS}."
        )
    if request.model != "knn" and (request.neighbors or request.weights != "distance"):
        raise InputError("--neighbors and --weights say how neighbours vote. Add --model knn.")
    for model, task, other in ("softmax", "quantities", "linear"), ("linear", "classes", "softmax"):
        if (request.model, request.task) == (model, task):
            raise InputError(f"--model {model} cannot predict {task}. Choose --model {other}.")


def _account(desk: Desk, work: Work) -> Predicted:
    made = work.predictions
    assert work.labels
    assert made
    assert made.choice
    assert made.second_look
    second_look = desk.space.files.read_table(made.second_look)
    return Predicted(
        made.task,
        made.choice.model,
        made.choice.reason,
        made.choice.neighbors,
        desk.manifest.counts.items,
        work.labels.count,
        made.learned,
        made.classes,
        made.untaught,
        made.gaps,
        made.train_only,
        made.accuracy,
        made.error,
        made.unmeasured,
        second_look,
        _previews(desk, second_look["key"][:PREVIEWS].to_numpy()),
    )


def _previews(desk: Desk, keys: Integers) -> tuple[str, ...]:
    rows = describe(desk.space.files, desk.manifest, keys).to_pylist() if len(keys) else []
    by_key = {row["key"]: row["preview"] for row in rows}
    return tuple(by_key[key] for key in keys)
