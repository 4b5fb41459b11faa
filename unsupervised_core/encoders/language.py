"""Whether an English model suits some texts."""

from __future__ import annotations

from collections.abc import Sequence

CHARACTERS = 500  # of each text
NOT_ENGLISH = 0.01  # a text with less chance than this of being English
CERTAIN = 0.9
NO_LANGUAGE = ("zxx", "la")  # codes and numbers; placeholder text


def mostly_foreign(texts: Sequence[str]) -> bool:
    """Whether most of the texts are in other languages than English.

    One by one, names, codes and single words look foreign too. Read together, they do not.
    """
    if not texts:
        return False
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    starts = (text[:CHARACTERS] for text in texts)
    suspects = [text for text in starts if dict(identifier.rank(text))["en"] < NOT_ENGLISH]
    if 2 * len(suspects) <= len(texts):
        return False
    language, chance = identifier.classify(" ".join(suspects))
    sure = sum(
        chance > CERTAIN and language not in NO_LANGUAGE
        for language, chance in map(identifier.classify, suspects)
    )
    together = chance > CERTAIN and language not in ("en", *NO_LANGUAGE)
    return together or 2 * sure > len(texts)
