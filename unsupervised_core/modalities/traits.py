"""The candidates for a cluster's name, and how to find them among categories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

LEAST_SCORE = 0.3  # on the scale of a number's shift, which is in standard deviations
LEAST_SHARE = 0.5  # of a cluster's members, in the category that it is named by
_CATEGORY_WEIGHT = 2.5  # A category of its own then counts like a shift of two deviations or so.
_LONGEST = 40  # characters of a category


@dataclass(frozen=True)
class Trait:
    """Something that sets a cluster apart, and may become a term of its name.

    Attributes:
        text: The term as people see it, such as `cash withdrawal` or `island = Biscoe`.
        score: How well it sets the cluster apart. Only the ratios between scores matter.
        subjects: What it is about, such as word stems or a column. A name mentions each once.
        also: Other texts that are as true, such as the next round number. A cluster whose last
            name had one of them keeps that name.
        claim: The text without its details, such as `high wage`, if it has any. Clusters whose
            names make the same claims get a term that tells them apart.
    """

    text: str
    score: float
    subjects: frozenset[str] = frozenset()
    also: tuple[str, ...] = ()
    claim: str = ""


def category_traits(clusters: Sequence[Sequence[str | None]], column: str) -> list[list[Trait]]:
    """Each cluster's commonest category, if it is commoner there than in the other clusters."""
    everywhere, ranked = Counter(chain.from_iterable(clusters)), []
    total = everywhere.total()
    for cells in clusters:
        traits = []
        for cell, count in Counter(cells).most_common(1):
            share = count / len(cells)
            lift = share - (everywhere[cell] - count) / max(1, total - len(cells))
            if cell and share >= LEAST_SHARE and _CATEGORY_WEIGHT * lift >= LEAST_SCORE:
                short = cell if len(cell) <= _LONGEST else cell[: _LONGEST - 1] + "…"
                text = f"{column} = {short}" if column else short
                traits.append(Trait(text, _CATEGORY_WEIGHT * lift * share, frozenset([column])))
        ranked.append(traits)
    return ranked
