"""Whether two texts are near duplicates, which must share a split, judged by their words.

An embedding puts "from A to B" beside "from B to A", so it can only propose a pair. The two texts'
words are then aligned with difflib. Filler words, spacing and typing errors may differ, and in a
long text so may a small share of the other words. A number or a negation never may. The stricter
test for a copy is in `matching`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache

# Punctuation that carries meaning: in and before a number, in "!=", and in a smiley.
_LITERAL = (
    r"(?:(?<![\w.])[-\u2212]?\.?)?\d+(?:(?:[.,:]|\s{0,3}[-*/]\s{0,3})\d+)*|!=|[:;]-?[()](?!\w)"
)
_LITERALS = re.compile(f"({_LITERAL})")
_MEANINGFUL = "#%&@\u2030"  # Unicode counts these as punctuation.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_TOKEN = re.compile(rf"{_LITERAL}|(?:(?![{UNSPACED}])[^\W\d_]|(?<=\w)'(?=[^\W\d_]))+|\S")
_APOSTROPHES = str.maketrans(dict.fromkeys("\u2019\u00b4`", "'"))
_NOT = re.compile(
    r"\b(?:cannot|(ca|wo|do|does|did|is|are|was|were|has|have|had|\w+ould)n'?t)\b",
)
_CLITIC = re.compile(r"(?<=\w)'(?:s|m|re|ve|ll|d)\b")


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A request means the same with or without these.
FILLERS = vocabulary("""
    a an the this that i me my am is are be do does can could would may
    please pls kindly hi hello hey thanks just really actually so also""")
# One of these turns a text around, however long it is.
NEGATIONS = vocabulary("""
    not no never none nothing nobody neither nor without except unless unable stop cancel
    nicht kein keine keinen nie ohne ne pas jamais sans non sin nunca n\u00e3o sem senza niet geen
    \u043d\u0435 \u043d\u0435\u0442 \u4e0d \u6ca1 \u522b \u65e0 \u672a""")
# Words that may differ, as shares of the shorter text: a signature may be added to a letter, and
# a name changed in an article. In a sentence no word may.
ADDED_SHARE = 0.05
REPLACED_SHARE = 0.01
_TYPO_LETTERS = 4  # Shorter words are one letter from too many others.
_ALIGNED_WORDS = 4_000  # Aligning takes quadratic time at worst.


def plain_form(text: str) -> str:
    """What is left of a text without its case, spacing and punctuation."""
    parts = _LITERALS.split(_folded(text))
    parts[::2] = [part.translate(_ignored()) for part in parts[::2]]
    parts[1::2] = ["".join(part.split()) for part in parts[1::2]]
    return "\0".join(parts) or text.strip()


def content_words(text: str) -> list[str]:
    """A text's words, numbers and symbols in order, without the fillers."""
    text = _NOT.sub(_spell_out, _folded(text).translate(_APOSTROPHES))
    tokens = ("".join(token.split()) for token in _TOKEN.findall(_CLITIC.sub("", text)))
    return [it for it in tokens if it not in FILLERS and (len(it) > 1 or ord(it) not in _ignored())]


def blocking_key(words: Sequence[str]) -> list[str]:
    """What two duplicates have in common: numbers, negations, and a short text's first letter."""
    return _decisive(words) + [word[0] for word in words[:1] if _is_short(words)]


def say_the_same(these: Sequence[str], those: Sequence[str]) -> bool:
    """Whether two lists of content words agree, but for typos and a small share of long texts."""
    if these == those:
        return True
    shorter = min(len(these), len(those))
    if abs(len(these) - len(those)) > 2 + ADDED_SHARE * shorter:
        return False
    is_short = _is_short(min(these, those, key=len))
    if is_short and (_has_extra_word(these, those) or _has_extra_word(those, these)):
        return False
    removed = added = 0
    for old, new in _differences(these, those):
        if _decisive(old) or _decisive(new):
            return False
        if "".join(old) != "".join(new):
            typos = sum(map(_is_typo, old, new))
            removed, added = removed + len(old) - typos, added + len(new) - typos
    return (
        max(removed, added) <= ADDED_SHARE * shorter
        and min(removed, added) <= REPLACED_SHARE * shorter
    )


def _decisive(words: Sequence[str]) -> list[str]:
    return [word for word in words if word in NEGATIONS or word[-1].isdigit()]


def _is_short(words: Sequence[str]) -> bool:
    """Whether no word may be added."""
    return ADDED_SHARE * len(words) < 1


def _has_extra_word(these: Sequence[str], those: Sequence[str]) -> bool:
    """A quick sign of a word that no typo or spacing explains."""
    initials, joined = {word[0] for word in those if word not in these}, "".join(those)
    return any(word[0] not in initials and word not in joined for word in these)


def _differences(
    these: Sequence[str], those: Sequence[str]
) -> list[tuple[Sequence[str], Sequence[str]]]:
    if len(these) > _ALIGNED_WORDS:
        ours, theirs = Counter(these), Counter(those)
        return [(list((ours - theirs).elements()), list((theirs - ours).elements()))]
    steps = SequenceMatcher(None, these, those).get_opcodes()
    return [(these[a:b], those[c:d]) for step, a, b, c, d in steps if step != "equal"]


def _is_typo(one: str, other: str) -> bool:
    """A letter dropped or two swapped. A changed letter or a prefix often makes another word."""
    short, long = sorted((one, other), key=len)
    if len(short) < _TYPO_LETTERS or one[0] != other[0]:
        return False
    at = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    return short[at:] in (long[at + 1 :], long[at : at + 2][::-1] + long[at + 2 :])


def _spell_out(negation: re.Match[str]) -> str:
    verb = negation[1] or "can"
    return {"ca": "can", "wo": "will"}.get(verb, verb) + " not"


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


@cache
def _ignored() -> dict[int, None]:
    """Punctuation, spaces and invisible characters, as a table that deletes them."""
    return {
        code: None
        for code in range(1 << 16)
        if ((kind := unicodedata.category(chr(code)))[0] in "PZ" or kind in ("Cc", "Cf"))
        and chr(code) not in _MEANINGFUL
    } | dict.fromkeys(_APOSTROPHES)
