"""Tells whether an English model suits some texts.

Texts that are plainly English are skipped, and the others go to py3langid, a naive Bayes classifier
over byte n-grams (Lui and Baldwin, 2012).
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

CHARACTERS = 500  # of each text
# An English model gives texts that it cannot read one cluster, or even one vector. From this share
# on, that costs more than the multilingual model's slower and slightly worse vectors for the rest.
FOREIGN_SHARE = 0.1
LEAST_FOREIGN = 5  # texts, unless they are the majority
ODDS = 5  # a text is suspect if some language is this much likelier than English
# zxx is codes and numbers, Latin is placeholder text, and headlines pass for Nigerian Pidgin.
NOT_FOREIGN = ("en", "zxx", "la", "pcm")
# A text in plain letters is English if these are one in `_WORDS_TO_ONE` of its words. For most
# English input, that saves loading the language identifier, which takes a second.
_ENGLISH = re.compile(
    r"\b(?:the|and|my|you|your|it|its|this|that|there|they|what|how|why|when|where|which|with|from"
    r"|about|have|been|does|did|can|could|would|should|not|are|get|need|please|(?-i:I))\b",
    re.IGNORECASE,
)
_WORDS_TO_ONE = 8


def many_foreign(texts: Sequence[str]) -> bool:
    """Whether a large share of the texts is in other languages than English.

    Names, codes and single words are suspect too, but they match no language well. So a suspect
    counts if it is recognised alone, is in another script, or is in the language of all the
    suspects read together.
    """
    majority = len(texts) // 2 + 1
    needed = min(majority, max(LEAST_FOREIGN, FOREIGN_SHARE * len(texts)))
    unclear = [start for text in texts if not _is_plainly_english(start := text[:CHARACTERS])]
    if len(unclear) < needed:
        return False
    suspects = []
    for text in unclear:
        chances = _identifier().rank(text)
        language, chance = chances[0]
        if language not in NOT_FOREIGN and chance > ODDS * dict(chances)["en"]:
            suspects.append((text, language, chance > 0.5 or _is_in_another_script(text)))
    common, confidence = _identifier().classify(" ".join(text for text, _, _ in suspects))
    if common in NOT_FOREIGN or confidence <= 0.5:
        common = None
    if common and len(suspects) >= majority:
        return True
    return sum(is_sure or language == common for _, language, is_sure in suspects) >= needed


def _is_in_another_script(text: str) -> bool:
    is_latin = ["LATIN" in unicodedata.name(it, "") for it in text if it.isalpha()]
    return 2 * sum(is_latin) < len(is_latin)


def _is_plainly_english(text: str) -> bool:
    is_plain = text.isascii() or all(it.isascii() for it in text if it.isalpha())
    return is_plain and _WORDS_TO_ONE * len(_ENGLISH.findall(text)) >= len(text.split())


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
