"""What a manifest keeps of the search for duplicates and outliers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from unsupervised_core.types import StoredFile

# The version of the tests for a copy. A run reuses no signature or group of another version.
RULES = 2


@dataclass(frozen=True)
class Signatures:
    """What the modality computes once of each item of a segment, such as an image's thumbnail."""

    file: StoredFile  # hash, signature; for texts also near_form
    missing: int = 0  # images that could not be read, which the next run tries again
    defects: Mapping[str, int] = field(default_factory=dict)  # how many items have each


@dataclass(frozen=True)
class Columns:
    """What tells two rows apart, besides their features. The names are in lower case."""

    compared: tuple[str, ...] = ()  # left out of the features, but equal in two copies
    ignored: tuple[str, ...] = ()  # row numbers and load times, even among the features


@dataclass(frozen=True)
class Findings:
    """The settings and the counts of a run's search."""

    SECTION: ClassVar[str] = "findings"

    duplicate_distance: float = 0.0  # the threshold, in the metric
    duplicate_groups: int = 0
    duplicates: int = 0  # members of a group other than the one to keep
    exact_duplicates: int = 0  # those duplicates whose content is the kept item's
    signatures: tuple[Signatures, ...] = ()  # by segment, for texts and images
    rules: int = 0  # The groups of version 0 hold near duplicates, and not only copies.
    columns: Columns = Columns()
    extensible: bool = False  # whether the next run may build on the tables. Not after an erasure.

    @property
    def kinds(self) -> Counter[str]:
        """The rows of the table `duplicates`, by their `kind`."""
        near = self.duplicates - self.exact_duplicates
        return Counter(kept=self.duplicate_groups, exact=self.exact_duplicates, near=near)

    @property
    def defects(self) -> Counter[str]:
        """How many items have each defect."""
        return sum((Counter(it.defects) for it in self.signatures), Counter())

    def with_counts(self, kinds: Counter[str]) -> Self:
        kept, exact, near = kinds["kept"], kinds["exact"], kinds["near"]
        return replace(self, duplicate_groups=kept, duplicates=exact + near, exact_duplicates=exact)
