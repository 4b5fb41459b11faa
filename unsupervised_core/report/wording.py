"""The state of people's work in a few lines, for the page, the terminal and a chat alike."""

from math import ceil, floor

from unsupervised_core.labels.records import Labels, Predictions, SetAside, Splits, Work

_SHOWN_IDS = 3


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def label_facts(work: Work) -> dict[str, str]:
    """Lines by their titles. A store without labels has none."""
    facts = {"Labels": _labels(work.labels)} if work.labels else {}
    if made := work.predictions:
        facts["Predictions"] = _predictions(made, is_stale=not work.is_settled)
        if made.files:
            facts |= _quality(made)
        if made.second_look and (count := made.second_look.rows):
            facts["Second look"] = f"{counted(count, 'label')} at odds with the neighbours"
    return facts


def split_facts(splits: Splits | None, run: str, *, with_ids: bool = True) -> dict[str, str]:
    """Items that were set aside are news only as long as their run is the one described."""
    if splits is None:
        return {}
    sizes = [f"{count:,} {name}" for name, count in splits.counts.items() if count]
    facts = {"Splits": ", ".join(sizes)}
    if splits.run == run and (bridges := splits.newly_excluded).count:
        facts["Excluded"] = (
            f"{counted(bridges.count, 'new item')}, for bridging the duplicate groups of two "
            f"splits{f': {_some_ids(bridges)}' * with_ids}"
        )
    if splits.leaks:
        news = splits.newly_leaking if splits.run == run else SetAside()
        tonight = f"; {news.count:,} new{f': {_some_ids(news)}' * with_ids}" * bool(news.count)
        facts["Leaks"] = (
            f"{counted(splits.leaks, 'item')} with a duplicate in another split, which a "
            f"table to train from leaves out{tonight}"
        )
    return facts


def _labels(labels: Labels) -> str:
    gone = f"; {labels.gone:,} more kept for items that are gone" if labels.gone else ""
    replaced = f"; the label column replaced {counted(labels.overridden, 'imported label')}"
    alike = "; some differ only in case, spacing or zeros, and count as different"
    news = replaced * bool(labels.overridden) + alike * labels.has_look_alikes
    return f"{labels.count:,} given{gone}{news}"


def _predictions(made: Predictions, *, is_stale: bool) -> str:
    if not made.files:
        return f"None could be made. {made.problem}"
    what = f"{made.classes:,} class{'es' * (made.classes != 1)}" if made.classes else "a quantity"
    source = counted(made.learned, "label") + " of the split train" * made.train_only
    stale = "; stale, until `unsupervised label predict` or the next run" * is_stale
    return f"{what} by the model {made.model}, from {source}{stale}"


def _quality(made: Predictions) -> dict[str, str]:
    if it := made.accuracy:
        low, high = floor(it.low * 1000) / 1000, ceil(it.high * 1000) / 1000  # rounded outwards
        return {
            "Accuracy": f"{it.estimate:.3f} over all items ({it.level:.0%} interval {low:.3f} to "
            f"{high:.3f}), from an audit of {it.audited:,}"
        }
    if error := made.error:
        return {
            "Median error": f"{error.estimate:.3g} ({error.level:.0%} interval {error.low:.3g} to "
            f"{error.high:.3g}), from an audit of {error.audited:,}"
        }
    return {"Accuracy": f"not stated, as {made.unmeasured}"}


def _some_ids(items: SetAside) -> str:
    more = items.count - _SHOWN_IDS
    return ", ".join(items.ids[:_SHOWN_IDS]) + f" and {more:,} more" * (more > 0)
