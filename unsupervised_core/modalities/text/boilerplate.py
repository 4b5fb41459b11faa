"""Finds the passages that many texts repeat: signatures, disclaimers, standing prompts.

The method is seed and extend, as in BLAST (Altschul et al., 1990). Each frequent shingle of three
words is extended in both directions while its texts agree, across short stretches in which they
differ, such as a name or a date. The result is boilerplate if it is long or set apart, and if its
texts also say something of their own. So a filled-in template, a log line, a short question, a
title, and a whole text that recurs all stay. A long passage that does carry the subject, such as an
error message that many people paste, is removed like any other.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from unsupervised_core.modalities.text.cleaning import (
    LONG_WORDS,
    SLOT_WORDS,
    Cleaner,
    Tokens,
    weight,
    without_specifics,
)
from unsupervised_core.types import Integers

SAMPLE_TEXTS = 5_000
SAMPLE_WORDS = 400_000  # A fit then takes a few seconds at most.
TEXT_CHARACTERS = 20_000
SHINGLE_WORDS = 3
# "Many" texts. People repeat a short sentence by chance, so that needs more, or lines of its own.
LEAST_TEXTS, LEAST_SHARE, CLAUSE_SHARE = 5, 0.002, 0.02
PROBES = 16  # the occurrences on which a shingle is extended
AGREEMENT = 0.8
# A text's own words are those outside of the common phrases, which this share of the texts have.
# If most texts have fewer, the passage is their subject: a template, filled in with names.
OWN_WORDS, COMMON_SHARE = 3, 0.01
# Beside a passage of this length, phrases half as common still count as own. For a shorter passage
# they must be rarer in proportion.
PARAGRAPH_WORDS = 30
# A short passage carries the subject if this share of its texts have a word that is this many
# times rarer in the others, and so many standard deviations above chance.
TOPIC_SHARE, LIFT, DEVIATIONS = 0.25, 3, 4
_NUMBER = re.compile(r"[0-9A-Za-z]*[0-9]\w*", re.ASCII)
_SENTENCE_END = re.compile("[.!?:\n\u3002\uff01\uff1f\uff1a]")
_QUESTION_MARK = re.compile("[?\uff1f\u061f]")
_END = ""  # stands before and after each text's words


@dataclass(frozen=True)
class _Candidate:
    passage: str
    length: float  # in words
    texts: list[int]  # that have it
    may_be_subject: bool


def find_boilerplate(texts: Iterable[str]) -> dict[str, float]:
    """Each passage with the share of the texts that have it, the commonest first.

    `texts` are distinct and in random order: only the first ones are read.
    """
    corpus = _Corpus(texts)
    candidates = [it for seed in corpus.seeds() if (it := corpus.propose(seed, clauses=False))]
    # Clauses come last, so that a job title is not covered out of the signatures that share it.
    candidates += [it for seed in corpus.clauses if (it := corpus.propose(seed, clauses=True))]
    passages = [it for it in candidates if corpus.has_own_words(it) and not corpus.is_subject(it)]
    passages.sort(key=lambda it: -len(it.texts))
    return {it.passage: len(it.texts) / len(corpus.texts) for it in passages}


class _Corpus:
    """The words of all sampled texts in one sequence, which every position refers to."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts: list[Tokens] = []
        self.words, self.gaps, self.starts, is_name = [_END], [""], [1], [False]
        for text in texts:
            self.texts.append(Tokens.of(Cleaner.strip_markup(text)[:TEXT_CHARACTERS]))
            self.words += [*self.texts[-1].words, _END]
            self.gaps += self.texts[-1].gaps
            is_name += [*map(str.istitle, self.texts[-1].written), False]
            self.starts.append(len(self.words))
            if len(self.words) > SAMPLE_WORDS:
                break
        self.least = max(LEAST_TEXTS, LEAST_SHARE * len(self.texts))
        self.common = max(2 * LEAST_TEXTS, CLAUSE_SHARE * len(self.texts))
        self.phrase_texts = max(LEAST_TEXTS, COMMON_SHARE * len(self.texts))
        numbers = {word: number for number, word in enumerate(dict.fromkeys(self.words))}
        self.ids = np.fromiter(map(numbers.__getitem__, self.words), np.int64)  # _END is 0
        self.weights = np.fromiter(map(weight, numbers), np.float64)[self.ids]
        # Capitalised words say half as much, since names are what a template is filled in with.
        self.content = self.weights / (1 + np.array(is_name))
        self.text_of = np.cumsum(self.ids == 0) - 1
        self.covered = np.zeros(len(self.ids), bool)  # by a candidate
        self.frequency = np.zeros(len(self.ids))  # texts with each position's commonest shingle
        self.clauses: list[Integers] = []  # seeds that gave only a short part of a line

    def seeds(self) -> Iterator[Integers]:
        """The positions of each frequent shingle, one in a text, the commonest first."""
        ends = np.concatenate([[0], np.cumsum(self.weights)])
        stops = np.searchsorted(ends, ends[:-1] + SHINGLE_WORDS).clip(max=len(self.ids) - 1)
        positions = np.flatnonzero((self.ids > 0) & (self.text_of == self.text_of[stops - 1]))
        positions = positions[ends[stops[positions]] - ends[positions] >= SHINGLE_WORDS]
        # A shingle's hash is the sum of a random number for each of its words.
        random = np.random.RandomState(0).randint(2**63, size=self.ids.max() + 1, dtype=np.uint64)
        sums = np.cumsum(random[self.ids], dtype=np.uint64) - random[self.ids]
        hashes = sums[stops[positions]] - sums[positions]
        order = np.argsort(hashes, kind="stable")
        positions, hashes = positions[order], hashes[order]
        is_first = np.diff(hashes, prepend=np.uint64(0)) != 0
        shingles = np.cumsum(is_first) - 1
        is_counted = is_first | (np.diff(self.text_of[positions], prepend=-1) != 0)
        counts = np.bincount(shingles[is_counted])
        lengths = stops[positions] - positions
        for offset in range(lengths.max(initial=0)):
            inside = positions[lengths > offset] + offset
            found = counts[shingles[lengths > offset]]
            self.frequency[inside] = np.maximum(self.frequency[inside], found)

        positions, bounds = positions[is_counted], np.concatenate([[0], np.cumsum(counts)])
        for shingle in np.argsort(-counts, kind="stable")[: (counts >= self.least).sum()]:
            yield positions[bounds[shingle] : bounds[shingle + 1]]

    def propose(self, positions: Integers, clauses: bool) -> _Candidate | None:
        """Extend a seed. If the result is long or set apart, take its words from later seeds."""
        is_covered = self.covered[positions] | self.covered[positions + SHINGLE_WORDS - 1]
        positions = positions[~is_covered]
        if len(positions) < self.least:
            return None
        probes = positions[:PROBES].tolist()
        before, after = self._extend(probes, -1), self._extend([it - 1 for it in probes], 1)
        columns = [*reversed(before), *after]
        whole = [it for it in range(len(probes)) if all(it in column for column in columns)]
        if not (after and whole):
            return None
        rows = [[column[probe] for column in columns] for probe in whole]
        length = float(self.weights[rows[0]].sum())
        # Words that far more texts have, without the rest of the passage, are no evidence of it.
        is_specific = self.frequency[rows[0]] <= LIFT * len(positions)
        evidence = self.weights[rows[0]][is_specific].sum()
        is_long = evidence >= LONG_WORDS * max(1, 2 * self.least / len(positions))
        edges = np.sum([self._edges(row[0], row[-1]) for row in rows], axis=0)
        is_line, is_clause, is_signature = edges >= AGREEMENT * len(rows)
        is_set_apart = is_line or (is_clause and len(positions) >= self.common)
        if not (is_long or (is_set_apart and length >= SHINGLE_WORDS)):
            return None
        if not (is_long or is_line or clauses):
            self.clauses.append(positions)
            return None

        passage = self._spell(rows[0])
        cleaner, texts, covered = Cleaner([passage]), set(), []
        margin = 2 * (rows[0][-1] - rows[0][0]) + SLOT_WORDS
        for at, text in zip(positions.tolist(), self.text_of[positions].tolist(), strict=True):
            first = self.starts[text]
            for it in cleaner.find(self.texts[text], max(0, at - first - margin), at - first + 1):
                texts.add(text)
                covered.append(slice(first + it.start, first + it.stop))
        if len(texts) < self.least:
            return None
        for span in covered:
            self.covered[span] = True
            self.frequency[span] = self.frequency[span].clip(max(self.phrase_texts, len(texts)))
        return _Candidate(passage, length, sorted(texts), not (is_long or is_signature))

    def _extend(self, probes: list[int], step: int) -> list[dict[int, int]]:
        """The words on which most probes agree, going outward: for each, its position by probe."""
        words, needed = self.words, max(AGREEMENT * len(probes), self.least)
        columns = [dict(enumerate(probes))]
        while True:
            ahead = {probe: position + step for probe, position in columns[-1].items()}
            [(word, count)] = Counter(map(words.__getitem__, ahead.values())).most_common(1)
            if count >= needed:
                column = {probe: at for probe, at in ahead.items() if words[at] == word}
            else:
                column = self._after_gap(ahead, step, needed)
            positions = list(column.values())
            if not positions or words[positions[0]] == _END or self.covered[positions].any():
                return columns[1:]
            columns.append(column)

    def _after_gap(self, ahead: dict[int, int], step: int, needed: float) -> dict[int, int]:
        """The nearest position at which most probes go on with the same two words."""
        words, found = self.words, dict[tuple[str, str], dict[int, int]]()
        for done, (probe, position) in enumerate(ahead.items()):
            left = len(ahead) - done
            if left < needed and left + max(map(len, found.values()), default=0) < needed:
                break
            # What varies beyond the end of a sentence may be the text's own words.
            is_beyond = _SENTENCE_END.search(self.gaps[position + (step < 0)])
            room = OWN_WORDS - 0.5 if is_beyond else SLOT_WORDS / 2
            while room >= 0 and words[position] and words[position + step]:
                pair = words[position], words[position + step]
                found.setdefault(pair, {}).setdefault(probe, position)
                room -= self.content.item(position)
                position += step
        return next((column for column in found.values() if len(column) >= needed), {})

    def _edges(self, first: int, last: int) -> tuple[bool, bool, bool]:
        """Whether these words are whole lines; whole clauses; and lines that follow the message."""
        text = self.text_of[first]
        tokens, offset = self.texts[text], self.starts[text]
        start, stop = first - offset, last + 1 - offset
        opens = not start or "\n" in tokens.gaps[start] or self.covered[first - 1]
        closes = stop == len(tokens.words) or "\n" in tokens.gaps[stop] or self.covered[last + 1]
        is_clause = (opens or tokens.starts_clause(start)) and (closes or tokens.ends_clause(stop))
        if _QUESTION_MARK.search(tokens.gaps[stop]):
            # A short question is often the subject: it needs lines of its own, in many texts.
            return False, bool(opens and closes), False
        is_late = start > len(tokens.words) - stop or (start and self.covered[last + 1])
        return bool(opens and closes), bool(is_clause), bool(opens and is_late)

    def _spell(self, row: list[int]) -> str:
        """The passage as one text has it, without what may be that text's alone."""
        text = self.text_of[row[0]]
        tokens, positions = self.texts[text], [position - self.starts[text] for position in row]
        written = {position: without_specifics(tokens.written[position]) for position in positions}
        parts = [written[positions[0]]]
        for last, position in pairwise(positions):
            gap = _NUMBER.sub("#", tokens.gaps[position]) if position == last + 1 else " \u2026 "
            parts += [re.sub(r"\n[>\s]*", " ", gap), written[position]]
        return " ".join("".join(parts).split())

    def has_own_words(self, candidate: _Candidate) -> bool:
        rarer = len(candidate.texts) / 2 * min(1, candidate.length / PARAGRAPH_WORDS)
        most, starts = max(self.phrase_texts, rarer), self.starts
        spans = (slice(starts[it], starts[it + 1] - 1) for it in candidate.texts[: 4 * PROBES])
        sizes = [self.content[span][self.frequency[span] < most].sum() for span in spans]
        return bool(np.median(sizes) >= OWN_WORDS)

    @cached_property
    def _free_words(self) -> tuple[Integers, Integers]:
        """Each pair of a text and a word that it has outside of the candidates."""
        size = self.ids.max() + 1
        pairs = np.unique((self.text_of * size + self.ids)[~self.covered & (self.ids > 0)])
        return pairs // size, pairs % size

    def is_subject(self, candidate: _Candidate) -> bool:
        """Whether a short passage predicts the other words of its texts, as a title does."""
        inside, outside = len(candidate.texts), len(self.texts) - len(candidate.texts)
        if not (candidate.may_be_subject and outside):
            return False
        text_of, ids = self._free_words
        is_inside = np.isin(text_of, candidate.texts)
        here = np.bincount(ids[is_inside], minlength=self.ids.max() + 1)
        there = np.bincount(ids[~is_inside], minlength=len(here))
        expected = inside * (there + 1) / outside
        least = np.maximum(LIFT * expected, expected + DEVIATIONS * np.sqrt(expected))
        return bool((here >= least.clip(max(LEAST_TEXTS, TOPIC_SHARE * inside))).any())
