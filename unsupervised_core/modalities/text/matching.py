"""Confirms that two texts are copies, or near duplicates.

Two texts are copies if they have one normal form: they differ only in case, spacing, curly quotes
and closing punctuation. Texts with near vectors may also differ by a greeting or a "please". The
whole stored text is compared, including any markup or footer that its vector leaves out. The looser
test that keeps two texts in one split is in `near_duplicates`.

A text has two signatures, each a hash of 16 bytes: `signature` of its normal form, and `near_form`
of its letters and numbers alone.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa

from unsupervised_core.modalities.matching import (
    DryRun,
    Matcher,
    PairTest,
    accept_all,
    candidate_columns,
)
from unsupervised_core.modalities.text import near_duplicates
from unsupervised_core.modalities.text.near_duplicates import UNSPACED
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.types import Integers, StoredFile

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


class TextMatcher(Matcher):
    signature_step = "Comparing spellings"

    @property
    def vectors_vary(self) -> bool:
        return True

    def sign_content(self, rows: pa.Table) -> dict[str, pa.Array]:
        copies, near = [], []
        for text in rows["content"]:
            form = normal_form(text.as_py())
            copies.append(hash_of(form.encode()))
            near.append(hash_of(near_duplicates.plain_form(form).encode()))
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
        details = [" ".join(near_duplicates.content_words(text)) for text in texts]
        keys = (near_duplicates.blocking_key(words.split()) for words in details)
        return candidate_columns(len(positions), keys, pa.array(details, pa.large_string()))

    @contextmanager
    def confirm(self, rows: pa.Table, dry_run: DryRun | None = None) -> Iterator[PairTest]:
        details = rows["detail"]

        @lru_cache(maxsize=256)
        def words(row: int) -> list[str]:
            return details[row].as_py().decode().split()

        def say_the_same(one: int, other: int) -> bool:
            return near_duplicates.say_the_same(words(one), words(other))

        yield accept_all if self.strict else say_the_same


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
