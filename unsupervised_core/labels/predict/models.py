"""The four models, fitted to one set of labels as they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.predict.encoding import Names
from unsupervised_core.labels.predict.kernels import linear, softmax
from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.labels.predict.kernels.spreading import Classes, Range
from unsupervised_core.labels.predict.kernels.voting import JURY, Poll
from unsupervised_core.labels.predict.tasks import leave_one_out as review
from unsupervised_core.labels.predict.tasks import spreading, writing
from unsupervised_core.labels.predict.tasks import training_set as lessons
from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet
from unsupervised_core.labels.predict.tasks.labelled_index import Voters
from unsupervised_core.store.predictions import Choice, Request
from unsupervised_core.types import Floats, Integers, StoredFile

# One task fits softmax regression, to a sample whose features, and whose scores, are about so many.
_SOFTMAX_VALUES = 12 << 20
_SOFTMAX_ROWS = 200_000
# A part of the graph that no label reaches may well be a class that has none yet.
_TRUST_UNREACHED = 0.5


@dataclass(frozen=True)
class Models:
    crew: Crew
    lessons: lessons.Lessons
    counts: Integers  # of each class's labels
    lists: Sequence[StoredFile]  # `neighbors`
    request: Request
    recall: float

    @property
    def is_class(self) -> bool:
        return isinstance(self.lessons.book, Names)

    @cached_property
    def review(self) -> review.Review:
        return review.review(self.crew, self._voters, self._poll(JURY))

    @cached_property
    def line(self) -> linear.Line:
        return self._fitted(lessons.fit_line(self.lessons), "Linear regression")

    def try_softmax(self) -> tuple[float, int]:
        return self._fitted(call(softmax.held_out_error, self._sample()), "Comparing models")

    def write(
        self, choice: Choice, sheets: Sequence[Sheet], due: Sequence[Sheet], folder: str
    ) -> list[writing.Written]:
        """Write the predictions of the segments that are due."""
        course, trust = self.lessons.course, _TRUST_UNREACHED if choice.model == "spread" else 1
        first: Sequence[Any] = [None] * len(sheets)
        second, guesser = first, None
        if choice.model == "spread":
            first = spreading.spread(self.crew, self.lessons, self._scale, sheets, self.lists)
        if choice.model in ("linear", "softmax"):
            guesser = self._regression(choice)
        elif pending := [(it, first[it.number]) for it in due if _lacks(it, first[it.number])]:
            poll = self._poll(choice.neighbors)
            if self._voters.is_compact:
                guesser = self._voters.guesser(self.crew, poll)
            else:
                second = self._voters.visit(self.crew, poll, pending, len(sheets))
        pen = share(writing.Pen(course, self.lessons.book, folder, guesser, trust))
        tasks = [call(writing.write, pen, it, (first[it.number], second[it.number])) for it in due]
        rows = [it.features.rows for it in due]
        return self.crew.finish(tasks, rows, "Predicting", "rows", gather=True)

    @cached_property
    def _voters(self) -> Voters:
        return Voters.of(self.crew, self.lessons, self.request.neighbors or JURY, self.recall)

    @property
    def _scale(self) -> Classes | Range:
        return Classes(self.counts) if self.is_class else Range(self.lessons.low, self.lessons.high)

    def _poll(self, neighbors: int) -> Poll:
        return Poll(neighbors, self.request.weights == "distance", self.is_class)

    def _regression(self, choice: Choice) -> Callable[[Floats], Guess]:
        if choice.model == "linear":
            return self.line.guess
        model = self._fitted(call(softmax.fit, self._sample()), "Softmax regression")
        return partial(_directed_guess, self.lessons.course, model)

    def _sample(self) -> Delayed:
        width = max(self.lessons.course.dims, len(self.counts))
        size = int(np.clip(_SOFTMAX_VALUES // width, 12 * len(self.counts), _SOFTMAX_ROWS))
        return lessons.sample(self.lessons, softmax.rates(self.counts, size))

    def _fitted(self, task: Delayed, step: str) -> Any:
        return self.crew.finish([task], [len(self.lessons)], step, "labels", gather=True)[0]


def _lacks(sheet: Sheet, mail: Any) -> bool:
    return mail is None or mail.rows < sheet.features.rows


def _directed_guess(course: Course, model: softmax.Softmax, rows: Floats) -> Guess:
    return model.guess(lessons.directed(course, rows))
