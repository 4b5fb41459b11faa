"""Summarise labels, predictions and splits in lines for the report, terminal and webhook."""

from math import ceil, floor

from unsupervised_core.labels.records import (
    Accuracy,
    Labels,
    MedianError,
    Predictions,
    SetAside,
    Splits,
    Work,
)
from unsupervised_core.wording import counted

_SHOWN_IDS = 3


def label_facts(work: Work) -> dict[str, str]:
    """One line each on the labels, the predictions and their quality, keyed by title."""
    facts = {"Labels": _labels(work.labels)} if work.labels else {}
    if predictions := work.predictions:
        facts["Predictions"] = _predictions(predictions, is_stale=not work.is_settled)
        if predictions.files:
            facts |= _quality(predictions)
        if predictions.second_look and (count := predictions.second_look.rows):
            facts["Second look"] = f"{counted(count, 'label')} at odds with the neighbours"
    return facts


def split_facts(splits: Splits | None, run: str, *, with_ids: bool = True) -> dict[str, str]:
    """Lines on the splits. Newly excluded or leaking items are listed only for their own run."""
    if splits is None:
        return {}
    sizes = [f"{count:,} {name}" for name, count in splits.counts.items() if count]
    facts = {"Splits": ", ".join(sizes)}
    if splits.run == run and (excluded := splits.newly_excluded).count:
        facts["Excluded"] = (
            f"{counted(excluded.count, 'new item')}, for bridging the duplicate groups of two "
            f"splits{f': {_some_ids(excluded)}' * with_ids}"
        )
    if splits.leaks:
        newly = splits.newly_leaking if splits.run == run else SetAside()
        tonight = f"; {newly.count:,} new{f': {_some_ids(newly)}' * with_ids}" * bool(newly.count)
        facts["Leaks"] = (
            f"{counted(splits.leaks, 'item')} with a duplicate in another split, which a "
            f"training table leaves out{tonight}"
        )
    return facts


def _labels(labels: Labels) -> str:
    gone = f"; {labels.gone:,} more kept for items that are gone" if labels.gone else ""
    replaced = f"; the label column replaced {counted(labels.overridden, 'imported label')}"
    alike = "; some differ only in case, spacing or zeros, and count as different"
    remarks = replaced * bool(labels.overridden) + alike * labels.has_look_alikes
    return f"{labels.count:,} given{gone}{remarks}"


def _predictions(predictions: Predictions, *, is_stale: bool) -> str:
    if not predictions.files:
        return f"None could be made. {predictions.problem}"
    what = (
        f"{predictions.classes:,} class{'es' * (predictions.classes != 1)}"
        if predictions.classes
        else "a quantity"
    )
    source = format_sources(predictions.named, predictions.learned)
    source += " of the split train" * bool(predictions.train_only and predictions.learned)
    stale = "; stale, until `unsupervised label predict` or the next run" * is_stale
    return f"{what} by the model {predictions.model}, from {source}{stale}"


def format_sources(names: int, labels: int) -> str:
    """What a model learned from."""
    counts = {"class name": names, "label": labels}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def format_interval(it: Accuracy | MedianError) -> str:
    if isinstance(it, MedianError):
        return f"{it.level:.0%} interval {it.low:.3g} to {it.high:.3g}"
    low, high = floor(it.low * 1000) / 1000, ceil(it.high * 1000) / 1000  # rounded outwards
    return f"{it.level:.0%} interval {low:.3f} to {high:.3f}"


def _quality(predictions: Predictions) -> dict[str, str]:
    if not (it := predictions.accuracy or predictions.error):
        return {"Accuracy": f"not stated, as {predictions.unmeasured}"}
    basis = f"({format_interval(it)}), from an audit of {it.audited:,}"
    if predictions.accuracy:
        return {"Accuracy": f"{it.estimate:.3f} over all items {basis}"}
    return {"Median error": f"{it.estimate:.3g} {basis}"}


def _some_ids(items: SetAside) -> str:
    more = items.count - _SHOWN_IDS
    return ", ".join(items.ids[:_SHOWN_IDS]) + f" and {more:,} more" * (more > 0)
