"""Split a store into train, validation and test."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unsupervised_core.arguments import checked
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.predict.step import follow_predictions
from unsupervised_core.labels.split import step as splitting
from unsupervised_core.labels.summary import label_facts
from unsupervised_core.labels.transaction import Workers, sit
from unsupervised_core.store.files import Files
from unsupervised_core.store.splits import NAMES
from unsupervised_core.store.sql import query
from unsupervised_core.store.work import Work
from unsupervised_core.types import Progress, StoredFile, no_progress

RATIOS = (0.8, 0.1, 0.1)


@dataclass(frozen=True)
class Split:
    """The counts are by split: train, validation, test and excluded."""

    ratios: tuple[float, float, float]
    items: Mapping[str, int]
    labelled: Mapping[str, int]  # by people
    leaks: int  # items that have become near duplicates of another side's since they got theirs
    changed: bool  # False if the store was split already
    predicted_again: bool  # from the labels in train alone
    facts: Mapping[str, str]  # the state of the labels and predictions, in lines by their titles
    near_duplicates: bool  # whether the run looked for them; else only copies stay together


@checked
def split(
    store: str | os.PathLike[str],
    ratios: str | Sequence[float] | None = None,
    *,
    reshuffle: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> Split:
    """Give each item a split, which later runs keep and extend to their new items.

    `ratios` is such as "80/10/10" or (8, 1, 1). A store that is split stays so unless `reshuffle`.
    """
    wanted = None if ratios is None else parse_ratios(ratios)

    def step(desk: Desk, seen: Work) -> tuple[Work, Split]:
        work, last = seen, seen.splits.ratios if seen.splits else None
        if last is None or reshuffle:
            work = follow_predictions(desk, splitting.split(desk, work, wanted or last or RATIOS))
        elif wanted not in (None, last):
            raise InputError(
                f"The store is split {spell(last)} already. Other ratios would move items between "
                "the sides, so that a model trained so far may have seen the new test items. To "
                "split afresh all the same, add --reshuffle."
            )
        assert work.splits
        return work, Split(
            ratios=work.splits.ratios,
            items=work.splits.counts,
            labelled=_labelled(desk, work),
            leaks=work.splits.leaks,
            changed=work != seen,
            predicted_again=work.predictions != seen.predictions,
            facts=label_facts(work),
            near_duplicates=bool(desk.manifest.job["neighbors"]),
        )

    return sit(store, step, Workers(workers, memory_limit, scheduler), progress)


def parse_ratios(ratios: str | Sequence[float]) -> tuple[float, float, float]:
    parts = ratios.replace("%", "").split("/") if isinstance(ratios, str) else ratios
    try:
        numbers = [float(part) for part in parts]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != len(RATIOS) or min(numbers) < 0 or not 0 < sum(numbers) < math.inf:
        raise InputError(
            f"--ratios cannot be {ratios!r}. Give the shares of train, validation and test, such "
            "as 80/10/10, or 80/0/20 for no validation."
        )
    # Rounded, so that 8/1/1 and 0.8/0.1/0.1 are the same ratios.
    train, validation, test = (round(it / sum(numbers), 12) for it in numbers)
    return train, validation, test


def spell(ratios: Sequence[float]) -> str:
    return "/".join(f"{100 * it:.4g}" for it in ratios)


def _labelled(desk: Desk, work: Work) -> dict[str, int]:
    both = (
        zip(work.labels.live, work.splits.live, strict=True) if work.labels and work.splits else ()
    )
    pairs = [(labels, splits) for labels, splits in both if labels.rows]
    counts = compute(
        [call(_count, desk.space.files, *pair) for pair in pairs],
        [labels.rows for labels, _ in pairs],
        desk.progress,
        "Counting labels",
    )
    total: Counter[str] = sum(counts, Counter())
    return {name: total[name] for name in NAMES}


def _count(files: Files, labels: StoredFile, splits: StoredFile) -> Counter[str]:
    found = query(
        "select split, count(*) as count from splits semi join labels using (key) group by split",
        labels=files.read_table(labels, ["key"]),
        splits=files.read_table(splits, ["key", "split"]),
    )
    return Counter({row["split"]: row["count"] for row in found.to_pylist()})
