"""What an encoder reads of a text: all but its markup and a fitted list of boilerplate passages.

Passages are matched by their words, so case, punctuation, numbers and line breaks may differ.

An HTML parser would also drop `List<String>`, `<ann@example.org>` and all after `a<b`, so tags are
matched by their shape, and only in a text that is certainly markup.
"""

from __future__ import annotations

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# So many words in a row seldom recur by chance. A shorter passage must be set off by punctuation.
LONG_WORDS = 10
SLOT_WORDS = 10  # The most that may vary at one place in a passage, such as a name and a date.
SEARCHED_CHARACTERS = 200_000  # No built-in encoder reads further.

# In scripts without spaces each character is a token, and counts as part of a word.
_SYLLABIC = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese: two to a word
_ALPHABETIC = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer: four to a word
# Listed by exclusion, since `\w` lacks the combining marks of Indic and Arabic scripts.
_OTHER = (
    "\\x00-/:-@\\[-`{-\u00bf\u060c\u061f\u06d4\u0964\u0965\u2000-\u2bff\u3000-\u303f\ufe00-\ufe6f"
    f"\uff00-\uff65\U0001f000-\U0001faff{_SYLLABIC}{_ALPHABETIC}"
)
_LETTERS = f"[^0-9{_OTHER}]++"
_ADDRESS = r"https?://[!-~]++|[A-Za-z0-9._+-]{1,64}+@[A-Za-z0-9.-]*[A-Za-z]"
_WORD = re.compile(
    f"([{_SYLLABIC}{_ALPHABETIC}]"
    f"|(?<![^{_OTHER}])(?:{_ADDRESS}|{_LETTERS}(?:['\u2019]{_LETTERS})*+(?![0-9])))"
)
_URL = re.compile(r"(https?://[^ /?#]++)[^ ]*+")
_MAILBOX = re.compile(r"(?<![^ ])[^ @/]++@")
_FRACTIONS = ((re.compile(f"[{_SYLLABIC}]"), 0.5), (re.compile(f"[{_ALPHABETIC}]"), 0.25))
_BREAK = re.compile(r"[^\w ]")
# What goes with a passage: the rest of its line, or its closing punctuation; and a rule before it.
_LEADING = re.compile(r"\A(?:.*\n|[^\w\s]*+)", re.DOTALL)
_TRAILING = re.compile(r"\n.*|\s[-_=*~|>\[(\s]{1,80}+\Z", re.DOTALL)

_NAME = r"[a-z][\w:.-]*+"
_ATTRIBUTE = r"""\s*+[\w:@.-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?"""
_TAG = re.compile(rf"<(/?)({_NAME})((?:(?=\s|(?<=[\"'])){_ATTRIBUTE})*+)\s*+(/?)>", re.IGNORECASE)
# A closing tag, an empty element, a quoted attribute, a declaration, or a tag that needs no end.
_CERTAIN = re.compile(
    rf"""</{_NAME}\s*+>|<{_NAME}\s*+/>|<{_NAME}\s++[\w:-]++=["']|<!--|<!doctype|<[bh]r>|(?-i:<p>)""",
    re.IGNORECASE,
)
_INVISIBLE = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)(?:\s[^<>]*+)?(?<!/)>.*?(?:</\1\s*+>|\Z)"
    r"|<!\[CDATA\[|\]\]>|<(?:!|\?xml)[^<>]*+>",
    re.IGNORECASE | re.DOTALL,
)
_MARKDOWN_CODE = re.compile(r"(```.*?```|`[^`\n]++`)", re.DOTALL)
_ENTITY = re.compile(r"&#?\w{1,32};")  # The semicolon spares the `&copy=2` of a URL.
_ZERO_WIDTH = re.compile("[\u00ad\u034f\u200b\ufeff]")
# These may stand inside a word. Any other element separates words.
_INLINE = re.compile("a|abbr|b|big|code|del|em|font|i|ins|mark|s|small|span|strong|su[bp]|u|wbr")
_BLOCK = re.compile(
    "blockquote|body|br|center|d[dlt]|div|h[1-6r]|head|html|li|[ou]l|p|pre|t(?:able|body|[dhr])"
)


class Tokens(NamedTuple):
    """A text in pieces. Numbers, and codes with digits, are no words."""

    words: list[str]  # in lower case, and addresses without their specifics
    written: list[str]  # the same words as they are written
    gaps: list[str]  # what stands before each word, and after the last

    @classmethod
    def of(cls, text: str) -> Tokens:
        parts = _WORD.split(text)
        written = parts[1::2]
        joined = without_specifics(" ".join(written)).lower().replace("\u2019", "'")
        words = joined.split(" ") if written else []
        return cls(words, written, parts[::2])

    def starts_clause(self, at: int) -> bool:
        return not at or self.ends_clause(at) or self.written[at].istitle()

    def ends_clause(self, stop: int) -> bool:
        return stop == len(self.words) or bool(_BREAK.search(self.gaps[stop]))


def without_specifics(words: str) -> str:
    """Cut each address down to its host. A footer's links differ from one recipient to the next."""
    words = _URL.sub(r"\1", words) if "://" in words else words
    return _MAILBOX.sub("name@", words) if "@" in words else words


def weight(word: str) -> float:
    """How much of a word a token is. A link is its scheme and its host."""
    if word < "\u0e00":
        return 2 if "://" in word else 1
    return next((fraction for script, fraction in _FRACTIONS if script.match(word)), 1)


class PassageMatch(NamedTuple):
    length: float  # in words, without those that differ
    start: int
    stop: int
    passage: int


class Cleaner:
    """Removes markup and a list of passages from texts."""

    def __init__(self, passages: Sequence[str] = ()) -> None:
        self._passages = [Tokens.of(passage).words for passage in passages]
        # A match starts at a passage's first two words, or at any three.
        starts: dict[tuple[str, ...], dict[int, int]] = defaultdict(dict)  # passage -> offset
        for number, words in enumerate(self._passages):
            starts[tuple(words[:2])][number] = 0
            for offset in range(1, len(words) - 2):
                starts[tuple(words[offset : offset + 3])].setdefault(number, offset)
        self._starts = dict(starts)
        self._pairs = {words[:2] for words in starts}

    def __call__(self, text: str) -> str:
        """The cleaned text. A step that would leave nothing to embed is skipped."""
        return self.strip_passages(self.strip_markup(text))

    @staticmethod
    def strip_markup(text: str) -> str:
        shown = strip_markup(text)
        return shown if shown.strip() else text

    def strip_passages(self, text: str) -> str:
        own = self._without_passages(text[:SEARCHED_CHARACTERS])
        return own + text[SEARCHED_CHARACTERS:] if own else text

    def beginning(self, text: str, characters: int) -> str:
        """The first characters of the cleaned text, without the cost of cleaning all of it."""
        text, read = self.strip_markup(text), 4 * characters
        while read < min(len(text), SEARCHED_CHARACTERS):
            if len(own := self._without_passages(text[:read])) >= 2 * characters:
                return own[:characters]
            read *= 4
        return self.strip_passages(text)[:characters]

    def _without_passages(self, text: str) -> str:
        if not self._passages:
            return text
        tokens = Tokens.of(text)
        if not (matches := self.find(tokens)):
            return text
        starts, stops = [0, *(it.stop for it in matches)], [*(it.start for it in matches), None]
        pieces = []
        for start, stop in zip(starts, stops, strict=True):
            if words := tokens.written[start:stop]:
                first, *gaps = tokens.gaps[start : start + len(words) + 1]
                first = _LEADING.sub("", first) if start else first
                gaps[-1] = gaps[-1] if stop is None else _TRAILING.sub("", gaps[-1])
                pieces.append((first + "".join(map(str.__add__, words, gaps))).strip())
        return "\n".join(pieces)

    def passages_in(self, text: str) -> set[int]:
        """The positions in the list of the passages that a text has."""
        tokens = Tokens.of(self.strip_markup(text)[:SEARCHED_CHARACTERS])
        return {match.passage for match in self.find(tokens)}

    def find(self, tokens: Tokens, start: int = 0, stop: int | None = None) -> list[PassageMatch]:
        """The matches that begin in a range of the words, in order."""
        matches = list(self._scan(tokens.words, start, len(tokens.words) if stop is None else stop))
        starts, stops = {it.start for it in matches}, {it.stop for it in matches}
        return [
            it
            for it in matches
            if it.length >= LONG_WORDS
            or (
                (it.start in stops or tokens.starts_clause(it.start))
                and (it.stop in starts or tokens.ends_clause(it.stop))
            )
        ]

    def _scan(self, words: list[str], at: int, stop: int) -> Iterator[PassageMatch]:
        while at < stop:
            if (pair := tuple(words[at : at + 2])) in self._pairs:
                triple = tuple(words[at : at + 3])
                starts = self._starts.get(triple, {}) | self._starts.get(pair, {})
                found = (self._follow(words, at, *start) for start in starts.items())
                if best := max(filter(None, found), default=None):
                    yield best
                    at = best.stop
                    continue
            at += 1

    def _follow(
        self, words: list[str], start: int, number: int, offset: int
    ) -> PassageMatch | None:
        """Match a whole passage or a long part of it, skipping the few words that differ."""
        passage, at = self._passages[number], start
        matched: list[str] = []
        while at < len(words) and offset < len(passage):
            if words[at] == passage[offset]:
                matched.append(words[at])
                at, offset = at + 1, offset + 1
            elif resumed := _resume(words, at, passage, offset):
                at, offset = resumed
            else:
                break
        length = sum(map(weight, matched))
        is_match = length >= LONG_WORDS or len(matched) == len(passage)
        return PassageMatch(length, start, at, number) if is_match else None


def _resume(words: list[str], at: int, passage: list[str], offset: int) -> tuple[int, int] | None:
    """The nearest positions ahead at which the text and the passage have two words in common."""
    most = int(SLOT_WORDS / weight(passage[offset])) + 1
    positions = reversed(range(offset, min(offset + most, len(passage) - 1)))
    ahead = {(passage[position], passage[position + 1]): position for position in positions}
    for position in range(at, min(at + most, len(words) - 1)):
        if (pair := (words[position], words[position + 1])) in ahead:
            return position, ahead[pair]
    return None


def strip_markup(text: str) -> str:
    """The text that a browser shows. Any other text, and Markdown's code, stays as it is."""
    if "<" not in text and "&" not in text:
        return text
    # In a page, backticks belong to a script and not to Markdown.
    parts = [text] if text.lstrip().startswith("<") else _MARKDOWN_CODE.split(text)
    prose = parts[::2]
    if not any(map(_CERTAIN.search, prose)):
        prose = [_unescape(part) for part in prose]  # Feeds escape their HTML.
        if not any(map(_CERTAIN.search, prose)):
            parts[::2] = prose
            return "".join(parts)
    closed = {name.lower() for part in prose for slash, name, _, _ in _TAG.findall(part) if slash}

    def replace(tag: re.Match[str]) -> str:
        name, attributes, is_empty = tag[2].lower(), tag[3], tag[4]
        is_inline = _INLINE.fullmatch(name)
        is_bare_html = not attributes and (is_inline or _BLOCK.fullmatch(name))
        if not (name in closed or is_empty or "=" in attributes or is_bare_html):
            return tag[0]
        return "" if is_inline else "\n"

    parts[::2] = [_unescape(_TAG.sub(replace, _INVISIBLE.sub("", part))) for part in prose]
    lines = (" ".join(line.split()) for line in _ZERO_WIDTH.sub("", "".join(parts)).splitlines())
    return "\n".join(filter(None, lines))


def _unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
