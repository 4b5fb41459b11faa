"""The words and short phrases that set each cluster of texts apart.

A term is a stemmed word or a phrase of up to three. Its score in a cluster is p * log(p / q), where
p is the share of the cluster's texts that have it and q the smoothed share of all other texts: its
contribution to the Kullback-Leibler divergence of the two. The stemmer is English, and so are most
of the stop words.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from unsupervised_core.modalities.text.matching import UNSPACED, vocabulary
from unsupervised_core.modalities.traits import Trait

STOP_WORDS = vocabulary("""
    a about above after again against ago all almost already also although always am an and
    another any anybody anyone anything anywhere are around as at away back be because been before
    being below between both but by came can cannot cant come could did didnt do does doesnt doing
    done dont down during each either else especially etc even ever every few for from further gave
    get gets getting give given go goes going gone got had has have having he hello help her here
    hers herself hey hi him himself his how however i if im in into is it its itself ive just know
    let like made make makes making many may me might more most much must my myself need needed
    needs neither no nor not nothing now of off often ok on once one only onto or other others our
    ours out over own per please really said same say says see seem seems shall she should since so
    some somebody someone something sometimes still such sure tell than thank thanks that the their
    theirs them then there these they thing things think this those though through to too tried try
    trying under until up ups upon us use used using usually very via want wanted wants was
    were what whatever when where whether which while who whom whose why will with within without
    wont would yes yet you your yours way we well able possible happen happened happening
    aber auch auf aus bei das dass dem den der des die ein eine einem einen einer es für habe ich
    im ist kann mein meine meinem meinen meiner mich mir mit nicht sich sie sind und von warum wie
    wird wurde zu au aux avec ce comment dans de des du elle en est et il je la le les ma mes mon ne
    pas pour pourquoi que qui se sur un une vous al como cómo con del el las lo los mi para por
    puedo qué su una da di che non com em não os um uma een het ik mijn niet van""")
_PARTICLES = vocabulary("up out off back")  # may end a phrase: "top up"
_LINKS = vocabulary("of")  # may stand inside one: "source of funds"
_CLAUSE = re.compile(r"https?://\S+|\S+@\S+|<[^<>]{0,80}>|[.,;:!?()\[\]\"\n]")
# Scripts without spaces are cut into pairs of characters. Some others write vowels as marks.
_WORD = re.compile(rf"[{UNSPACED}]+|(?:(?![{UNSPACED}])[\w\u0900-\u0dff]|['\u2019](?=\w))+")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ENDING = re.compile(r"(?<=\w{3})(?:i?cations?|ations?|ments?|als?|ing|ie[sd]|e[sd]|[esy])$")
_LONGEST = 30  # letters
_LEAST_TEXTS = 3  # that have a term. A word of one or two texts tells nothing of the others.
_CANDIDATES = 40  # for each cluster
PHRASE_SHARE = 0.5  # A phrase stands for a word if it has this share of the word's score.


def term_traits(clusters: Sequence[Sequence[str]]) -> list[list[Trait]]:
    """Rank the terms of each cluster's texts by how many have them, there and elsewhere."""
    stems: dict[str, str] = {}
    counts: list[Counter[tuple[str, ...]]] = []
    spellings: list[Counter[tuple[tuple[str, ...], tuple[str, ...]]]] = []
    everywhere: Counter[tuple[str, ...]] = Counter()
    for texts in clusters:
        counts.append(Counter())
        spellings.append(Counter())
        for text in texts:
            terms = {
                tuple(stems.get(it) or stems.setdefault(it, stem(it)) for it in words): words
                for words in _terms(text)
            }
            counts[-1].update(terms.keys())
            spellings[-1].update(terms.items())
        everywhere.update(counts[-1])

    total, ranked = sum(map(len, clusters)), []
    for texts, count, spelled in zip(clusters, counts, spellings, strict=True):
        scores = {
            term: _score(here, len(texts), everywhere[term] - here, total - len(texts))
            for term, here in count.items()
            if here >= min(_LEAST_TEXTS, max(2, len(texts)))
        }
        best = sorted((it for it in scores if scores[it] > 0), key=lambda it: (-scores[it], it))
        usual = {term: words for (term, words), _ in reversed(spelled.most_common())}
        traits = [
            Trait(" ".join(usual[it]), scores[it], frozenset(it) - STOP_WORDS, (), " ".join(it))
            for it in best[:_CANDIDATES]
        ]
        ranked.append(_phrases_first(traits))
    return ranked


def stem(word: str) -> str:
    """Enough of an English word to tell its other forms by."""
    if word in STOP_WORDS or word.endswith("ss"):
        return word
    return re.sub(r"(?<=\w\w)(\w)\1$", r"\1", _ENDING.sub("", word, count=1))


def _score(here: int, size: int, elsewhere: int, others: int) -> float:
    share = here / size
    return share * math.log(share * (others + 1) / (elsewhere + 1)) if others else share


def _terms(text: str) -> Iterator[tuple[str, ...]]:
    for clause in _CLAUSE.split(text.lower()):
        found = _WORD.findall(clause.replace("\u2019", "'"))
        words = ["not" if it.endswith(("n't", "cannot")) else it.removesuffix("'s") for it in found]
        is_term = [
            1 < len(it) <= _LONGEST and it not in STOP_WORDS and "'" not in it and not it.isdigit()
            for it in words
        ]
        for at, word in enumerate(words):
            if _UNSPACED.match(word):
                yield from ((word[start : start + 2],) for start in range(len(word) - 1))
            elif is_term[at]:
                yield (word,)
                if at and words[at - 1] == "not":
                    yield "not", word
                if at + 1 < len(words) and (is_term[at + 1] or words[at + 1] in _PARTICLES):
                    yield word, words[at + 1]
                elif at + 2 < len(words) and words[at + 1] in _LINKS and is_term[at + 2]:
                    yield word, words[at + 1], words[at + 2]


def _phrases_first(traits: list[Trait]) -> list[Trait]:
    """Put before each word the phrase that it mostly stands in."""
    phrases = [it for it in traits if " " in it.text]
    ranked: dict[Trait, None] = {}
    for trait in traits:
        for phrase in phrases:
            if trait.subjects <= phrase.subjects and phrase.score >= PHRASE_SHARE * trait.score:
                ranked[phrase] = None
                break
        ranked[trait] = None
    return list(ranked)
