"""Choose a cluster's name from its ranked traits, and keep last night's while it still holds."""

from collections.abc import Sequence
from dataclasses import dataclass

TERMS = 3  # in a name
WEAKEST = 0.15  # of the best trait's score. Less than that is noise.
STILL_HOLDS = 0.6  # of the score of the trait that would take a term's place


@dataclass(frozen=True)
class Trait:
    """Something that sets a cluster apart."""

    text: str
    score: float
    subjects: frozenset[str]  # Its stems or its column. A name mentions each only once.
    also: tuple[str, ...] = ()  # other texts that are as true, such as the next round number


def choose(traits: Sequence[Trait], last: Sequence[str], count: int = TERMS) -> list[str]:
    """The terms of a name. `traits` are in order of preference, and `last` is the last name."""
    fresh: list[Trait] = []
    for trait in traits:
        said = any(trait.subjects & it.subjects for it in fresh)
        if not said and len(fresh) < count and trait.score >= WEAKEST * traits[0].score:
            fresh.append(trait)
    scores = {text: it.score for it in reversed(traits) for text in (it.text, *it.also)}
    held = sorted((scores.get(text, 0.0) for text in last), reverse=True)
    # A name that had fewer terms gives way once a further one is strong.
    held += [WEAKEST * fresh[0].score] * (len(fresh) - len(held)) if fresh else []
    wanted = sorted((it.score for it in fresh), reverse=True)
    if last and all(held) and all(a >= STILL_HOLDS * b for a, b in zip(held, wanted, strict=False)):
        return list(last)
    return [it.text for it in fresh]
