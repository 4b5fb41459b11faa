"""Draw items at random for a person to label, and measure the predictions on them.

No model learns from the newest draw or is chosen on it. So its labels judge the very predictions
that are published, on later nights too.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, merged
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.pick.kernels import intervals
from unsupervised_core.labels.predict.tasks.label_counts import Census
from unsupervised_core.numerics.hash_sampling import scramble
from unsupervised_core.store.audits import Audits
from unsupervised_core.store.files import Files
from unsupervised_core.store.predictions import LEVEL, Accuracy, Predictions, TypicalError
from unsupervised_core.store.work import Work
from unsupervised_core.types import Integers, StoredFile

_TURN = 1_000_003  # added to the seed, so that an audit is unlike every other sample
_MOST_UNSEEN = 0.25  # of the items; each widens the interval by its whole share


def draw_audit(desk: Desk, work: Work, budget: int) -> tuple[Work, pa.Table]:
    """Draw among the unlabelled items, each as likely as any other: key, id and cluster.

    The order is random too, so whoever stops early has still labelled a random sample.
    """
    files, manifest = desk.space.files, desk.manifest
    items, earlier = manifest.tables["items"], work.audits.draws if work.audits else ()
    labels = work.labels.live if work.labels else [None] * len(items)
    seed = manifest.job["seed"] + _TURN + len(earlier)
    parts = [call(_draw, files, *its, seed, budget) for its in zip(items, labels, strict=True)]
    task = merged(lambda *tables: _lowest(pa.concat_tables(tables), budget), parts)
    [drawn] = compute([task], [manifest.counts.items], desk.progress, "Drawing at random")
    if not len(drawn):
        raise InputError("Every item has a label, so there are no predictions to audit.")
    numbers = np.full(len(drawn), len(earlier) + 1)
    table = pa.table({"id": drawn["id"], "draw": numbers, "key": drawn["key"]})
    file = files.write_table(f"{desk.space.lasting('audits')}/00000.parquet", table)
    labelled = work.labels.count if work.labels else 0
    audits = Audits((*earlier, file), manifest.next_key, manifest.counts.items, labelled)
    return replace(work, audits=audits), drawn.drop_columns("lot")


def held_keys(files: Files, work: Work) -> Integers:
    """The newest draw's items, rising."""
    return np.sort(_drawn(files, work.audits)) if work.audits else np.empty(0, np.int64)


def measure(
    desk: Desk, work: Work, census: Census, audited: pa.Table, predictions: Predictions
) -> Predictions:
    """Add what the audit shows, or why it shows nothing. `audited` has its labelled items."""
    assert work.audits
    drawn = _drawn(desk.space.files, work.audits)
    drawn = drawn[np.isin(drawn, np.concatenate([it.held for it in census.segments]))]
    if not len(audited):
        return replace(predictions, unmeasured="no item of the audit has a label yet")
    # Items after the last labelled one were never reached. Those before it may have been too hard.
    skipped = int(np.flatnonzero(np.isin(drawn, audited["key"]))[-1]) + 1 - len(audited)
    whole = _population(desk, work, census, len(audited))
    if whole.unseen > _MOST_UNSEEN * whole.items:
        why = f"{whole.unseen:,} unlabelled items have come since the audit was drawn"
        return replace(predictions, unmeasured=why)
    if predictions.task == "classes":
        right = pc.sum(pc.equal(audited["label"], audited["predicted"])).as_py()
        sample = intervals.Outcome(right, len(audited) - right, skipped)
        bounds = intervals.accuracy(sample, whole, LEVEL)
        accuracy = Accuracy(*bounds, len(audited), right, skipped, whole.unseen)
        return replace(predictions, accuracy=accuracy)
    errors = np.abs(audited["label"].to_numpy() - audited["predicted"].to_numpy())
    if median := intervals.median(errors, skipped, LEVEL):
        return replace(predictions, error=TypicalError(*median, len(audited)))
    return replace(predictions, unmeasured="too few items of the audit have a label")


def _population(desk: Desk, work: Work, census: Census, audited: int) -> intervals.Population:
    assert work.audits
    assert work.labels
    items, labelled = desk.manifest.counts.items, work.labels.count
    old = sum(it.old for it in census.segments)
    old_labelled = sum(it.old_labelled for it in census.segments)
    gained = old_labelled - audited - work.audits.labelled
    # Labelled items that left hide as many that were labelled since.
    left = min(work.audits.items - old, work.audits.labelled)
    withdrawn = max(0, -gained - left)
    unseen = (items - old) - (labelled - old_labelled) + withdrawn
    return intervals.Population(items, labelled, max(0, gained + left), unseen)


def _drawn(files: Files, audits: Audits) -> Integers:
    return np.asarray(files.read_table(audits.draws[-1], ["key"])["key"])


def _draw(
    files: Files, items: StoredFile, labels: StoredFile | None, seed: int, budget: int
) -> pa.Table:
    rows = files.read_table(items, ["key", "id", "cluster"])
    if labels:
        rows = rows.filter(~np.isin(rows["key"], files.read_table(labels, ["key"])["key"]))
    return _lowest(rows.append_column("lot", [scramble(rows["key"].to_numpy(), seed)]), budget)


def _lowest(rows: pa.Table, budget: int) -> pa.Table:
    return rows.take(np.argsort(rows["lot"].to_numpy())[:budget])
