"""Predict each label from the others: which disagree, and how many neighbours should vote."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import merged, share
from unsupervised_core.labels.predict.kernels import disagreement as dissent
from unsupervised_core.labels.predict.kernels.voting import JURY, Poll
from unsupervised_core.labels.predict.tasks.labelled_index import Voters, targets_of
from unsupervised_core.neighbors.tasks.graph import Found

VOTERS = (1, 3, 5, JURY)  # the numbers of neighbours that are tried
MOST_LISTED = 100_000  # Nobody takes a second look at more.
_LISTED = pa.schema(
    {
        "id": pa.string(),
        "label": pa.float64(),
        "suggestion": pa.float64(),
        "score": pa.float32(),
        "key": pa.int64(),
    }
)


@dataclass(frozen=True)
class Review:
    errors: NDArray[np.float64]  # for each of VOTERS: the wrong classes, or the squared errors
    listed: pa.Table  # worst first; `label` and `suggestion` are targets

    @classmethod
    def blank(cls) -> Review:
        return cls(np.zeros(len(VOTERS)), _LISTED.empty_table())


def review(crew: Crew, voters: Voters, poll: Poll) -> Review:
    if voters.index.request.rows == 1:
        return Review.blank()
    parts = voters.among_themselves(crew, partial(_review, poll))
    return crew.fetch([merged(_add, [share(it) for it in parts])])[0]


def _review(poll: Poll, number: int, found: Found) -> Review:
    own = found.home["target"].to_numpy()
    others, distances = targets_of(found.neighbors, found.distances), found.distances
    guesses = [replace(poll, neighbors=k).guess(others, distances).targets for k in VOTERS]
    errors = np.sum(guesses != own if poll.is_class else (guesses - own) ** 2, axis=1)
    others, distances = others[:, :JURY], distances[:, :JURY]
    if not dissent.can_judge(others.shape[1]):
        return Review(errors, _LISTED.empty_table())
    if poll.is_class:
        odd = dissent.among_classes(own, others, distances)
    else:
        odd = dissent.among_quantities(own, others)
    names = found.home.take(odd.rows)
    columns = [names["id"], names["target"], odd.suggestions, odd.scores, names["key"]]
    return _add(Review(errors, pa.table(columns, schema=_LISTED)))


def _add(*parts: Review) -> Review:
    listed = pa.concat_tables(it.listed for it in parts)
    listed = listed.sort_by([("score", "descending"), ("key", "ascending")])
    return Review(np.sum([it.errors for it in parts], axis=0), listed.slice(0, MOST_LISTED))
