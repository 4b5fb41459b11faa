"""Search by words, under the rules that `report/page/search.js` states and applies in the page."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

WHOLE, BEGINNING, INSIDE, NO_MATCH = range(4)
_GAP = r"[^\p{Lu}\p{Ll}\p{N}]"
_TERM = re.compile(r'"([^"]*)("?)|(\S+)')


def ranks(texts: pa.Array, words: str) -> NDArray[np.uint8]:
    """How well each text matches: as well as its worst term does."""
    worst = np.full(len(texts), WHOLE, np.uint8)
    for phrase, closed, word in _TERM.findall(words):
        if not (parts := (phrase or word).split()):
            continue
        inside = r"[\s\p{Z}]+".join("".join(rf"\x{{{ord(c):x}}}" for c in it) for it in parts)
        patterns = {WHOLE: f"(^|{_GAP}){inside}({_GAP}|$)", BEGINNING: f"(^|{_GAP}){inside}"}
        rank = np.full(len(texts), NO_MATCH, np.uint8)
        # The plain pattern is the quickest, so each stricter one sees only what matched so far.
        rows = np.flatnonzero(_matches(texts, inside) & (worst < NO_MATCH))
        rank[rows] = INSIDE
        for better in BEGINNING, WHOLE:
            rows = rows[_matches(texts.take(rows), patterns[better])]
            rank[rows] = better
        if closed:
            rank[rank != WHOLE] = NO_MATCH
        worst = np.maximum(worst, rank)
    return worst


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False))
