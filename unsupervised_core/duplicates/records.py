"""What a manifest keeps of the search for duplicates and outliers."""

from dataclasses import dataclass
from typing import ClassVar

from unsupervised_core.types import StoredFile

# The version of the tests for a copy. A run reuses no signature or group of another version.
RULES = 1


@dataclass(frozen=True)
class Signatures:
    """What the modality computes once of each item of a segment, such as an image's thumbnail."""

    file: StoredFile  # hash, signature; for texts also near_form
    missing: int = 0  # images that could not be read, which the next run tries again


@dataclass(frozen=True)
class Columns:
    """What tells two rows apart, besides their features. The names are in lower case."""

    compared: tuple[str, ...] = ()  # left out of the features, but equal in two copies
    ignored: tuple[str, ...] = ()  # row numbers and load times, even among the features


@dataclass(frozen=True)
class Findings:
    SECTION: ClassVar[str] = "findings"

    duplicate_distance: float = 0.0  # the threshold, in the metric
    duplicate_groups: int = 0
    duplicates: int = 0  # members of a group other than the one to keep
    exact_duplicates: int = 0  # those duplicates whose content is the kept item's
    signatures: tuple[Signatures, ...] = ()  # by segment, for texts and images
    rules: int = 0  # The groups of version 0 hold near duplicates, and not only copies.
    columns: Columns = Columns()
