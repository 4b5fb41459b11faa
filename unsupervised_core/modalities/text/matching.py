"""Confirms that two texts are copies, or near duplicates.

Two texts are copies if they have one normal form: they differ only in case, spacing, curly quotes
and closing punctuation. Texts with near vectors may also differ by a greeting or a "please". The
whole stored text is compared, including any markup or footer that its vector leaves out.

Near duplicates must share a split. An embedding puts "from A to B" beside "from B to A", so it can
only propose a pair, whose words are then aligned with difflib. Filler words, spacing and typing
errors may differ, and in a long text so may a small share of the other words. A number or a
negation never may.

A text has two signatures, each a hash of 16 bytes: `signature` of its normal form, and `near_form`
of its letters and numbers alone.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache

import pyarrow as pa

from unsupervised_core.modalities.matching import Matcher, PairTest, candidate_columns
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.types import Integers, StoredFile

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
# Curly quotes become straight ones. Soft hyphens, zero-width spaces and direction marks go.
_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d", "''\"\"", "\u00ad\u200b\u200e\u200f\u2060\ufeff"
)
_CLOSING = " .!?,;:\u2026\u3002\uff01\uff1f\u061f\u0964"
# Beside punctuation, a symbol or a script that needs no spaces, a space separates no words.
_MARK = (
    rf"[!-/:-@\[-`{{-~\u00a1-\u00bf\u00d7\u00f7\u2010-\u2bff\u3001-\u303f\uff01-\uff20{UNSPACED}]"
)
# Nor does it between a number and a word. It does tell the list "1, 5" from the number "1,5".
_IDLE_SPACE = re.compile(
    rf" (?!(?<=\d[.,] )\d|(?<=\d )[.,]\d)"
    rf"(?:(?<={_MARK} )|(?={_MARK})|(?<=\d )(?!\d)|(?<!\d )(?=\d))"
)
_COURTESY = re.compile(r"^(?:(?:hi|hello|hey)[,.!])?(?:please[ ,])?|[.!?](?:please|thanks)$")
_REQUEST_WORDS = 3  # In a shorter text, such as "Hello, world", courtesy is part of the message.

# Punctuation that carries meaning: in and before a number, in "!=", and in a smiley.
_LITERAL = (
    r"(?:(?<![\w.])[-\u2212]?\.?)?\d+(?:(?:[.,:]|\s{0,3}[-*/]\s{0,3})\d+)*|!=|[:;]-?[()](?!\w)"
)
_LITERALS = re.compile(f"({_LITERAL})")
_IN_ANY_LITERAL = re.compile(r"[\d=()]")  # which is far quicker to rule out
_MEANINGFUL = "#%&@\u2030"  # Unicode counts these as punctuation.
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


class TextMatcher(Matcher):
    copy_distance = 0.15
    signature_step = "Comparing spellings"
    vectors_vary = True

    def content_signatures(self, rows: pa.Table) -> dict[str, pa.Array]:
        copies, near = [], []
        for text in rows["content"]:
            form = normal_form(text.as_py())
            copies.append(hash_of(form.encode()))
            near.append(hash_of(plain_form(form).encode()))
        return {"signature": pa.array(copies, HASH), "near_form": pa.array(near, HASH)}

    def exact_hashes(self, content: StoredFile, signatures: StoredFile | None) -> pa.Array | None:
        name = "signature" if self.strict else "near_form"
        return self.files.read_table(signatures, [name])[name] if signatures else None

    def describe(
        self, content: StoredFile, signatures: StoredFile | None, positions: Integers
    ) -> dict[str, pa.Array]:
        texts = (text.as_py() for text in self.read_content(content, positions))
        if self.strict:
            return candidate_columns(len(positions), map(without_courtesy, map(normal_form, texts)))
        details = [" ".join(content_words(text)) for text in texts]
        keys = (blocking_key(words.split()) for words in details)
        return candidate_columns(len(positions), keys, pa.array(details, pa.large_string()))

    def pair_test(self, details: pa.ChunkedArray) -> PairTest | None:
        words = lru_cache(maxsize=256)(lambda row: details[row].as_py().decode().split())
        return None if self.strict else lambda one, other: say_the_same(words(one), words(other))


def normal_form(text: str) -> str:
    """A text without its case, spacing and closing punctuation."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))
    text = _IDLE_SPACE.sub("", " ".join(text.split()))
    return text.rstrip(_CLOSING) or text


def without_courtesy(form: str) -> str:
    """A normal form without a greeting or a "please" before it, or a last sentence of thanks."""
    rest = _COURTESY.sub("", form).rstrip(_CLOSING)
    return rest if len(rest.split(maxsplit=_REQUEST_WORDS)) >= _REQUEST_WORDS else form


def plain_form(text: str) -> str:
    """What is left of a text without its case, spacing and punctuation."""
    folded = _folded(text)
    parts = _LITERALS.split(folded) if _IN_ANY_LITERAL.search(folded) else [folded]
    parts[::2] = map(_without_ignored, parts[::2])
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


def _without_ignored(text: str) -> str:
    if text.isascii():  # Bytes are translated many times faster.
        return text.encode().translate(None, _ignored_ascii()).decode()
    return text.translate(_ignored())


@cache
def _ignored_ascii() -> bytes:
    return bytes(code for code in _ignored() if code < 128)


@cache
def _ignored() -> dict[int, None]:
    """Punctuation, spaces and invisible characters, as a table that deletes them."""
    return {
        code: None
        for code in range(1 << 16)
        if ((kind := unicodedata.category(chr(code)))[0] in "PZ" or kind in ("Cc", "Cf"))
        and chr(code) not in _MEANINGFUL
    } | dict.fromkeys(_APOSTROPHES)
