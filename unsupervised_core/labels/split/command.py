"""`uc.split`: split a store into train, validation and test."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unsupervised_core.arguments import checked
from unsupervised_core.engine.cluster.on_demand import Workers
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import count_values
from unsupervised_core.labels.predict.stage import update_predictions
from unsupervised_core.labels.records import SPLIT_NAMES, Work
from unsupervised_core.labels.split.stage import split_afresh
from unsupervised_core.labels.summary import label_facts
from unsupervised_core.labels.transaction import transact
from unsupervised_core.types import Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client

_DEFAULT_RATIOS = (0.8, 0.1, 0.1)


@dataclass(frozen=True)
class Split:
    """How a store is split."""

    ratios: tuple[float, float, float]
    items: Mapping[str, int]
    """The items in each of train, validation, test and excluded."""
    labelled: Mapping[str, int]
    """Those of them that people have labelled."""
    leaks: int
    """Items that have become near duplicates of another split's since they were assigned."""
    changed: bool
    """False if the store was split already."""
    predicted_again: bool
    """Whether the predictions were made again, from the labels in train alone."""
    facts: Mapping[str, str]
    """Lines on the labels and the predictions, by title."""
    near_duplicates: bool
    """Whether the run has a neighbour graph. Without one, only copies stay together."""


@checked
def split(
    store: str | os.PathLike[str],
    ratios: str | Sequence[float] | None = None,
    *,
    reshuffle: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress = no_progress,
) -> Split:
    """Give each item a split, which later runs keep and extend to their new items.

    Near duplicates share a split, even a long chain of them such as the frames of a film. Each
    cluster is split in the ratios, to about one item. So are the labelled items, but train first
    gets one label of each class if its share has room. A quantity's value has no say in its split.

    Args:
        store: The store's folder or URL.
        ratios: The shares of train, validation and test, such as "80/10/10" (the default) or
            (8, 0, 2).
        reshuffle: Split afresh. Otherwise a store that is split stays so, and refuses new ratios.
        workers: This, `memory_limit`, `scheduler`, `client` and `progress` are as in `pick`.
    """
    wanted = None if ratios is None else parse_ratios(ratios)

    def step(context: LabelContext, before: Work) -> tuple[Work, Split]:
        work, last = before, before.splits.ratios if before.splits else None
        if last is None or reshuffle:
            work = split_afresh(context, work, wanted or last or _DEFAULT_RATIOS)
            work = update_predictions(context, work)
        elif wanted not in (None, last):
            raise InputError(
                f"The store is split {format_ratios(last)} already. Other ratios would move items "
                "between the splits, so that a model trained so far may have seen the new test "
                "items. To split afresh all the same, add --reshuffle."
            )
        assert work.splits
        labelled = Counter[str]()
        for segment in (it for it in context.segments(work) if it.has_labels):
            splits = context.files.read_table(work.splits.live[segment.number], ["split"])["split"]
            labelled.update(count_values(splits.filter(segment.read_labels()["label"].is_valid())))
        return work, Split(
            ratios=work.splits.ratios,
            items=work.splits.counts,
            labelled={name: labelled[name] for name in SPLIT_NAMES},
            leaks=work.splits.leaks,
            changed=work != before,
            predicted_again=work.predictions != before.predictions,
            facts=label_facts(work),
            near_duplicates=bool(context.manifest.job["neighbors"]),
        )

    return transact(store, step, progress, Workers(workers, memory_limit, scheduler, client))


def parse_ratios(ratios: str | Sequence[float]) -> tuple[float, float, float]:
    parts = ratios.replace("%", "").split("/") if isinstance(ratios, str) else ratios
    try:
        numbers = [float(part) for part in parts]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 3 or min(numbers) < 0 or not 0 < sum(numbers) < math.inf:
        raise InputError(
            f"--ratios cannot be {ratios!r}. Give the shares of train, validation and test, such "
            "as 80/10/10, or 80/0/20 for no validation."
        )
    # Rounded, so that 8/1/1 and 0.8/0.1/0.1 are the same ratios.
    train, validation, test = (round(it / sum(numbers), 12) for it in numbers)
    return train, validation, test


def format_ratios(ratios: Sequence[float]) -> str:
    return "/".join(f"{100 * it:.4g}" for it in ratios)
