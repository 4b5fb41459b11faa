"""Measure the predictions on an audit: a simple random sample of the unlabelled items.

No model learns from the newest audit or is chosen on it, so its labels judge the very predictions
that are published, on later nights too. For classes the result is the accuracy over all items, with
an exact hypergeometric interval, the finite-population form of Clopper and Pearson (1934). For
quantities it is the median absolute error, with the sign test's interval from order statistics.

What the sample cannot speak for counts as wrong at the low end and as right at the high end: items
that the person skipped, items that were labelled after the draw, and items that arrived after it.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.tasks import call, tree_reduce
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.predict.tasks.training_set import SegmentSummary
from unsupervised_core.labels.records import (
    CONFIDENCE_LEVEL,
    Accuracy,
    Audits,
    MedianError,
    Predictions,
    Work,
)
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.types import Doubles

_SEED_OFFSET = 1_000_003  # so that an audit is independent of every other sample
_MAX_UNSEEN_SHARE = 0.25  # of the items; they widen the interval by their whole share


def draw_audit(context: LabelContext, work: Work, budget: int) -> tuple[Work, pa.Table]:
    """Draw an audit, and return its items' key, id and cluster.

    The order is random too, so a person who stops early has still labelled a random sample.
    """
    items, earlier = context.manifest.counts.items, work.audits.draws if work.audits else ()
    seed = context.seed + _SEED_OFFSET + len(earlier)
    parts = [call(_draw, segment, seed, budget) for segment in context.segments(work)]
    task = tree_reduce(lambda *its: pa.concat_tables(its).sort_by("rank")[:budget], parts)
    [drawn] = context.executor.compute([task], "Drawing at random", [items])
    if not len(drawn):
        raise InputError("Every item has a label, so there are no predictions to audit.")
    number = np.full(len(drawn), len(earlier) + 1)
    table = pa.table({"id": drawn["id"], "draw": number, "key": drawn["key"]})
    path = f"{context.workspace.new_work_folder('audits')}/00000.parquet"
    draws = (*earlier, context.files.write_table(path, table))
    audits = Audits(draws, context.manifest.next_key, items, work.label_count)
    return replace(work, audits=audits), drawn.drop_columns("rank")


def _draw(segment: LabelSegment, seed: int, budget: int) -> pa.Table:
    rows = segment.files.read_table(segment.items, ["key", "id", "cluster"])
    rows = rows.filter(segment.read_labels()["label"].is_null())
    ranks = hash_keys(rows["key"].to_numpy(), seed)
    return rows.append_column("rank", [ranks]).take(np.argsort(ranks)[:budget])


def with_measurement(
    context: LabelContext,
    work: Work,
    predictions: Predictions,
    summaries: Sequence[SegmentSummary],
    audited: pa.Table,
) -> Predictions:
    """Add what the audit shows, or why it shows nothing. `audited` holds its labelled items."""
    if not len(audited):
        return replace(predictions, unmeasured="no item of the audit has a label yet")
    drawn = context.audit_keys(work)
    drawn = drawn[np.isin(drawn, np.concatenate([it.audit_keys for it in summaries]))]
    # Items after the last labelled one were never reached. Those before it may have been too hard.
    skipped = int(np.flatnonzero(np.isin(drawn, audited["key"]))[-1]) + 1 - len(audited)
    population = _population(context.manifest.counts.items, work, summaries, len(audited))
    if population.unseen > _MAX_UNSEEN_SHARE * population.items:
        why = f"{population.unseen:,} unlabelled items have come since the audit was drawn"
        return replace(predictions, unmeasured=why)
    if predictions.task == "classes":
        right = pc.sum(pc.equal(audited["label"], audited["predicted"])).as_py()
        bounds = accuracy_interval(right, len(audited) - right, skipped, population)
        accuracy = Accuracy(*bounds, len(audited), right, skipped, population.unseen)
        return replace(predictions, accuracy=accuracy)
    errors = np.abs(audited["label"].to_numpy() - audited["predicted"].to_numpy())
    if median := median_interval(errors, skipped):
        return replace(predictions, error=MedianError(*median, len(audited)))
    return replace(predictions, unmeasured="too few items of the audit have a label")


@dataclass(frozen=True)
class Population:
    """The store's items now, as they relate to the audit."""

    items: int
    labelled: int  # They count as right. The audit's labelled items are among them.
    labelled_later: int  # at most so many could have been drawn, were not, and have a label now
    unseen: int  # unlabelled items that could not have been drawn


def _population(
    items: int, work: Work, summaries: Sequence[SegmentSummary], audited: int
) -> Population:
    assert work.audits
    old = sum(it.items_before_audit for it in summaries)
    old_labelled = sum(it.labelled_before_audit for it in summaries)
    gained = old_labelled - audited - work.audits.labelled
    # Labelled items that have left may hide as many that were labelled since.
    left = min(work.audits.items - old, work.audits.labelled)
    withdrawn = max(0, -gained - left)
    unseen = (items - old) - (work.label_count - old_labelled) + withdrawn
    return Population(items, work.label_count, max(0, gained + left), unseen)


def accuracy_interval(
    right: int, wrong: int, skipped: int, population: Population, level: float = CONFIDENCE_LEVEL
) -> tuple[float, float, float]:
    """The share of all items that are labelled or rightly predicted: estimate, low and high."""
    from scipy.stats import hypergeom

    predicted = population.items - population.labelled
    covered = predicted - population.unseen
    drawn = right + wrong + skipped
    pool = covered + right + wrong + population.labelled_later

    def lower_bound(hits: int) -> int:
        """The fewest hits in the pool that make so many in the sample plausible."""
        return bisect_left(
            range(pool + 1),
            True,
            hits,
            key=lambda total: hypergeom.sf(hits - 1, pool, total, drawn) > (1 - level) / 2,
        )

    # The items that were labelled later may have been the easy ones, or the hard ones.
    low = min(covered, max(0, lower_bound(right) - right - population.labelled_later))
    high = min(covered, pool - lower_bound(wrong) - right) + population.unseen
    estimate = float(np.clip(predicted * right / (right + wrong), low, high))
    given, items = population.labelled, population.items
    return (given + estimate) / items, (given + low) / items, (given + high) / items


def median_interval(
    values: Doubles, skipped: int, level: float = CONFIDENCE_LEVEL
) -> tuple[float, float, float] | None:
    """The population's median: estimate, low and high. None if the values are too few."""
    from scipy.stats import binom

    rank = int(binom.ppf((1 - level) / 2, len(values) + skipped, 0.5)) - skipped
    if rank < 1:
        return None
    rising = np.sort(values)
    return float(np.median(rising)), float(rising[rank - 1]), float(rising[-rank])
