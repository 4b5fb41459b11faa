"""Whether an English model suits some texts."""

from __future__ import annotations

from collections.abc import Sequence

CHARACTERS = 500  # of each text
ODDS = 5  # a text is suspect if some language is this much likelier than English
NOT_FOREIGN = ("en", "zxx", "la")  # zxx is codes and numbers, and Latin is placeholder text


def mostly_foreign(texts: Sequence[str]) -> bool:
    """Whether most of the texts are in other languages than English.

    Names, codes and single words are suspect too, but they match no language well. So the
    suspects must be recognised, either read together or, where languages mix, one by one.
    """
    if not texts:
        return False
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def suspect(text: str) -> bool:
        chances = dict(identifier.rank(text))
        return max(chances.values()) > ODDS * chances["en"]

    def recognised(text: str) -> bool:
        language, chance = identifier.classify(text)
        return language not in NOT_FOREIGN and chance > 0.5

    suspects = list(filter(suspect, (text[:CHARACTERS] for text in texts)))
    if 2 * len(suspects) <= len(texts):
        return False
    return recognised(" ".join(suspects)) or 2 * sum(map(recognised, suspects)) > len(texts)
