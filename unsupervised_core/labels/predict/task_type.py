"""Decide whether the labels are classes or quantities, or else ask the user.

Where the way the numbers are written leaves it open, their nearest neighbours may settle it.
Neighbours often share a class code, and otherwise their codes are unrelated. Their quantities are
correlated, but about as often one step apart as equal. Near duplicates share a quantity too, and
then only the items beyond them show its order.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.encoding import (
    MAX_CLASSES,
    ClassEncoder,
    LabelProfile,
    TargetEncoder,
)
from unsupervised_core.labels.predict.kernels.regression import LabelledSample
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet, predicted_classes
from unsupervised_core.labels.records import PredictionRequest, Task
from unsupervised_core.numerics.pairwise import PairwiseDistances

_SAMPLE_ROWS = 2000  # each of which is compared with every other
_FEW_VALUES = 20  # So few whole numbers may be ordered and still be classes, as grades are.
_MIN_CLASS_SIZE = 5  # Fewer items with one number may be near duplicates, rather than a class.
_MANY_VALUES = 5000  # So many that hardly repeat are no classes that a model could learn.
_MIN_SHARED = 0.1  # of the items that must have their nearest neighbour's number, for codes
_MIN_CORRELATION = 0.4  # between the ranks of neighbours' numbers, for quantities


def choose_encoder(
    context: LabelContext,
    segments: Sequence[LabelSegment],
    counts: pa.Table,
    request: PredictionRequest,
    implied: Task | None,
) -> TargetEncoder:
    """`implied` is the task of the model or of earlier predictions. The request overrules it."""
    if request.task != "classes":
        labels, given = counts["label"].combine_chunks(), counts["given"].to_numpy()
        profile = LabelProfile.of(labels, given, request.decimal)
        if request.model == "softmax" and profile.task == "quantities":
            raise InputError(
                "--model softmax predicts classes, and the labels look like quantities. "
                "Choose --model linear, or add --task classes."
            )
        task = request.task or implied or profile.task or _by_neighbors(context, segments, profile)
        if task == "quantities":
            return profile.encoder
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"The labels have more than {MAX_CLASSES:,} different values, too many for classes. "
            "Check that the right column was imported, or give --task quantities."
        )
    return ClassEncoder(predicted_classes(counts, request.classes)["label"].combine_chunks())


def _by_neighbors(
    context: LabelContext, segments: Sequence[LabelSegment], profile: LabelProfile
) -> Task:
    if profile.has_collisions:
        raise profile.question()
    values = profile.values
    if len(values) > _MANY_VALUES and profile.repeats < 2:
        return "quantities"
    training = TrainingSet.gather(context, segments, profile.encoder.lenient())
    sample = training.sample(min(1.0, _SAMPLE_ROWS / len(training)))
    [(are_shared, are_correlated)] = context.executor.compute([call(_compare_neighbors, sample)])
    is_ordered = are_correlated and len(values) > _FEW_VALUES
    is_numbering = values.min() >= 0 and values.max() < 3 * len(values)  # a third of 0 to the top
    can_be_codes = is_numbering or np.median(profile.counts) >= _MIN_CLASS_SIZE
    if are_shared and profile.are_integers and can_be_codes and not is_ordered:
        return "classes"
    if not are_shared and (is_ordered or not profile.are_integers):
        return "quantities"
    raise profile.question()


def _compare_neighbors(sample: LabelledSample) -> tuple[bool, bool]:
    """Whether nearest neighbours share their numbers, and whether the others' are correlated."""
    _, firsts = np.unique(sample.rows, axis=0, return_index=True)  # Copies agree on any label.
    rows, ranks = sample.rows[firsts], np.unique(sample.targets[firsts], return_inverse=True)[1]
    squares = PairwiseDistances(rows).squares(rows)
    np.fill_diagonal(squares, np.inf)
    theirs = ranks[squares.argmin(axis=1)]

    # A quantity may be 0 for most items, so the commonest value proves nothing.
    steps = np.abs(ranks - theirs)[ranks != np.bincount(ranks).argmax()]
    same, adjacent = (steps == 0).sum(), (steps == 1).sum()
    are_shared = bool(same >= max(3 * adjacent + 3, _MIN_SHARED * len(steps)))

    if are_shared:
        squares[ranks[:, None] == ranks] = np.inf
        theirs = ranks[squares.argmin(axis=1)]
    mine, theirs = ranks[ranks != theirs], theirs[ranks != theirs]
    if not (len(mine) > 2 and mine.std() > 0 and theirs.std() > 0):
        return are_shared, False
    independent = len(np.unique(mine)) if are_shared else len(mine)  # pairs
    needed = max(_MIN_CORRELATION, 3 / independent**0.5)
    return are_shared, bool(np.corrcoef(mine, theirs)[0, 1] >= needed)
