"""Choose each name from ranked traits, and keep the last run's while it holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from heapq import nlargest

from unsupervised_core.modalities.traits import Trait

_TERMS = 3  # in a name
_WEAKEST = 0.15  # of the best trait's score. Less than that is noise.
_STILL_HOLDS = 0.6  # of the score of the trait that would take a term's place
_ALSO_FITS = 0.4  # of a term's score. Another cluster that reaches it could have that term too.
_RIVALS, _RIVAL_CANDIDATES = 2, 200  # for each cluster, and for each claim
_MIN_MEMBERS = 3  # that a word of the vocabulary must describe, unless it describes half of them


def word_traits(clusters: Sequence[Sequence[str]]) -> list[list[Trait]]:
    """The words that each cluster's members are nearest to, scored by their share of those."""
    return [
        [
            Trait(word, count / len(words))
            for word, count in Counter(words).most_common()
            if count >= min(_MIN_MEMBERS, len(words) / 2)
        ]
        for words in clusters
    ]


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
    traits_of: Callable[[Sequence[Sequence[int]]], list[list[Trait]]], last: Sequence[Sequence[str]]
) -> list[list[str]]:
    """The terms of every cluster. `traits_of` compares groups of clusters with each other.

    The first terms set a cluster apart from all others. If they fit some other clusters too, its
    rivals, then the last term sets it apart from those.
    """
    traits = traits_of([[it] for it in range(len(last))])
    scores: defaultdict[str, dict[int, float]] = defaultdict(dict)  # by claim and cluster
    traits = [[it for it in ranked if it.score > 0] for ranked in traits]
    for cluster, ranked in enumerate(traits):
        for trait in reversed(ranked):
            scores[trait.claim or trait.text][cluster] = trait.score
    strongest = {
        claim: nlargest(_RIVAL_CANDIDATES, by_cluster, by_cluster.__getitem__)
        for claim, by_cluster in scores.items()
    }

    def terms_of(cluster: int, ranked: Sequence[Trait], old: Sequence[str]) -> list[str]:
        if not (first := choose_terms(ranked, old[: _TERMS - 1], _TERMS - 1)):
            return []
        used = [next(it for it in ranked if term in (it.text, *it.also)) for term in first]
        claims = [it.claim or it.text for it in used]
        fits = {
            other: min(scores[it].get(other, 0) / scores[it][cluster] for it in claims)
            for other in strongest[claims[0]]
            if other != cluster
        }
        rivals = [it for it in nlargest(_RIVALS, fits, fits.__getitem__) if fits[it] >= _ALSO_FITS]
        contrast = traits_of([[cluster], rivals])[0] if rivals else []
        contrast = [
            it
            for it in contrast
            if it.score >= _WEAKEST * ranked[0].score
            and not any(it.text == own.text or it.subjects & own.subjects for own in used)
        ]
        if contrast:
            return first + choose_terms(contrast, old[len(first) :][-1:], 1)
        return choose_terms(ranked, old)

    return [terms_of(at, *it) for at, it in enumerate(zip(traits, last, strict=True))]


def borrow_terms(parts: Sequence[Sequence[str]]) -> list[str]:
    """For a theme with no trait of its own: the first term of each of its largest clusters."""
    return list(dict.fromkeys(terms[0] for terms in parts if terms))[:_TERMS]


def spell_names(ids: Sequence[int], terms: Sequence[Sequence[str]], noun: str) -> list[str]:
    """Of those that still share a name, all but the oldest have their id added."""
    owners: dict[str, int] = {}
    spelled = [", ".join(it) or f"{noun} {at}" for at, it in zip(ids, terms, strict=True)]
    return [
        name if owners.setdefault(name, cluster) == cluster else f"{name} ({cluster})"
        for cluster, name in zip(ids, spelled, strict=True)
    ]
