"""Choose each cluster's name from its ranked traits, and keep the last run's while it holds."""

from collections import Counter
from collections.abc import Sequence

from unsupervised_core.modalities.traits import Trait

_TERMS = 3  # in a name
_WEAKEST = 0.15  # of the best trait's score. Less than that is noise.
_STILL_HOLDS = 0.6  # of the score of the trait that would take a term's place


def choose_terms(traits: Sequence[Trait], last: Sequence[str], count: int = _TERMS) -> list[str]:
    """The terms of a name. `traits` are in order of preference, and `last` is the last name."""
    fresh: list[Trait] = []
    for trait in traits:
        is_repeat = any(trait.subjects & it.subjects for it in fresh)
        if not is_repeat and len(fresh) < count and trait.score >= _WEAKEST * traits[0].score:
            fresh.append(trait)
    scores = {text: it.score for it in reversed(traits) for text in (it.text, *it.also)}
    held = sorted((scores.get(text, 0.0) for text in last), reverse=True)
    # A name that had fewer terms gives way once a further one is strong.
    held += [_WEAKEST * fresh[0].score] * (len(fresh) - len(held)) if fresh else []
    wanted = sorted((it.score for it in fresh), reverse=True)
    pairs = zip(held, wanted, strict=False)
    if last and all(held) and all(old >= _STILL_HOLDS * new for old, new in pairs):
        return list(last)
    return [it.text for it in fresh]


def choose_distinct_terms(
    traits: Sequence[Sequence[Trait]], last: Sequence[Sequence[str]]
) -> list[list[str]]:
    """The terms of every cluster. Clusters that would share a name get one more term each."""
    terms = [choose_terms(*it) for it in zip(traits, last, strict=True)]
    uses = Counter(map(frozenset, terms))
    return [
        choose_terms(found, [], _TERMS + 1) if uses[frozenset(chosen)] > 1 else chosen
        for found, chosen in zip(traits, terms, strict=True)
    ]


def spell_names(ids: Sequence[int], terms: Sequence[Sequence[str]]) -> list[str]:
    """Of the clusters that still share a name, all but the oldest have their id added."""
    owners: dict[str, int] = {}
    spelled = [", ".join(it) or f"Cluster {at}" for at, it in zip(ids, terms, strict=True)]
    return [
        name if owners.setdefault(name, cluster) == cluster else f"{name} ({cluster})"
        for cluster, name in zip(ids, spelled, strict=True)
    ]
