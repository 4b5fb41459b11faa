"""Decide whether the labels are classes or quantities, or ask."""

from collections.abc import Sequence

import pyarrow.compute as pc

from unsupervised_core.blocks.crew import Crew
from unsupervised_core.blocks.labels import lessons
from unsupervised_core.blocks.labels.census import MAX_CLASSES, Census, Course, Sheet
from unsupervised_core.blocks.labels.codebook import Codebook, Names, Numbers, Spelling
from unsupervised_core.blocks.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.labels import order
from unsupervised_core.numerics.labels.softmax import Sample
from unsupervised_core.store.predictions import Request, Task

_COMPARED = 2000  # labels, each with every other
_FEW_VALUES = 20  # So few whole numbers may be ordered and still be classes, as grades are.
_MANY_VALUES = 5000  # So many that hardly repeat are no classes that a model could learn.


def codebook(
    crew: Crew, course: Course, sheets: Sequence[Sheet], census: Census, request: Request
) -> Codebook:
    labels = census.labels
    if request.task != "classes":
        texts, counts = labels["label"].combine_chunks(), labels["given"].to_numpy()
        spelling = Spelling.of(texts, counts, request.decimal)
        task = request.task or spelling.task or _by_neighbors(crew, course, sheets, spelling)
        if task == "quantities":
            return spelling.numbers
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The labels have more than {MAX_CLASSES:,} different values, too many for classes. "
            "Check that the right column was imported, or give --task quantities."
        )
    return Names(labels.filter(pc.field("taught") > 0)["label"].combine_chunks())


def _by_neighbors(crew: Crew, course: Course, sheets: Sequence[Sheet], spelling: Spelling) -> Task:
    values = len(spelling.values)
    if values > _MANY_VALUES and spelling.repeats < 2:
        return "quantities"
    book = Numbers(spelling.numbers.decimal or ".", spelling.numbers.unit, is_strict=False)
    taught = lessons.gather(crew, course, sheets, book)
    sample = lessons.sample(taught, min(1.0, _COMPARED / len(taught)))
    [signs] = crew.fetch([call(_signs, sample)])
    if signs.of_codes:
        if spelling.is_whole and not spelling.numbers.unit:
            return "classes"
    elif (
        not spelling.is_whole or spelling.numbers.unit or (signs.of_order and values > _FEW_VALUES)
    ):
        return "quantities"
    raise spelling.question()


def _signs(sample: Sample) -> order.Signs:
    return order.signs(sample.rows, sample.targets)
