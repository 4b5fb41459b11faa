"""What is left of a text without the differences that no reader would miss."""

import re
import unicodedata

from unsupervised_core.modalities.text.near_duplicates import UNSPACED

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
