"""Decide whether the labels are classes or quantities, or ask."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.labels.counts import MAX_CLASSES
from unsupervised_core.labels.predict.encoding import Codebook, Names, Spelling
from unsupervised_core.labels.predict.kernels import ordinality as order
from unsupervised_core.labels.predict.kernels.softmax import Sample
from unsupervised_core.labels.predict.tasks import training_set as lessons
from unsupervised_core.labels.predict.tasks.label_counts import Census, Course, Sheet
from unsupervised_core.store.predictions import Request, Task

_COMPARED = 2000  # labels, each with every other
_FEW_VALUES = 20  # So few whole numbers may be ordered and still be classes, as grades are.
_SHARERS = 5  # Fewer items with one number may be near twins, rather than a class.
_MANY_VALUES = 5000  # So many that hardly repeat are no classes that a model could learn.


def codebook(
    crew: Crew,
    course: Course,
    sheets: Sequence[Sheet],
    census: Census,
    request: Request,
    task: Task | None,
) -> Codebook:
    """`task` is what earlier predictions or the model imply. The request's own counts for more."""
    labels = census.labels
    if request.task != "classes":
        texts, counts = labels["label"].combine_chunks(), labels["given"].to_numpy()
        spelling = Spelling.of(texts, counts, request.decimal)
        if request.model == "softmax" and spelling.task == "quantities":
            raise InputError(
                "--model softmax predicts classes, and the labels look like quantities. "
                "Choose --model linear, or add --task classes."
            )
        task = request.task or task or spelling.task
        if (task or _by_neighbors(crew, course, sheets, spelling)) == "quantities":
            return spelling.numbers
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The labels have more than {MAX_CLASSES:,} different values, too many for classes. "
            "Check that the right column was imported, or give --task quantities."
        )
    return Names(labels.filter(pc.field("taught") > 0)["label"].combine_chunks())


def _by_neighbors(crew: Crew, course: Course, sheets: Sequence[Sheet], spelling: Spelling) -> Task:
    if spelling.has_twins:
        raise spelling.question()
    values = len(spelling.values)
    if values > _MANY_VALUES and spelling.repeats < 2:
        return "quantities"
    taught = lessons.gather(crew, course, sheets, spelling.numbers.lenient())
    sample = lessons.sample(taught, min(1.0, _COMPARED / len(taught)))
    [signs] = crew.fetch([call(_signs, sample)])
    is_ordered = signs.of_order and values > _FEW_VALUES
    can_be_codes = spelling.is_numbering or np.median(spelling.counts) >= _SHARERS
    if signs.of_codes and spelling.is_whole and can_be_codes and not is_ordered:
        return "classes"
    if not signs.of_codes and (is_ordered or not spelling.is_whole):
        return "quantities"
    raise spelling.question()


def _signs(sample: Sample) -> order.Signs:
    return order.signs(sample.rows, sample.targets)
