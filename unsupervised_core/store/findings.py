"""What a manifest keeps of the search for duplicates and outliers."""

from dataclasses import dataclass

from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class Signatures:
    """Row for row with a segment: each text's hash in its plain form, or each image's thumbnail."""

    file: StoredFile  # hash, signature
    missing: int = 0  # images that could not be read, which the next run tries again


@dataclass(frozen=True)
class Findings:
    duplicate_distance: float = 0.0  # the threshold, in the metric
    duplicate_groups: int = 0
    duplicates: int = 0  # members of a group other than the one to keep
    exact_duplicates: int = 0  # those of them whose content is the kept item's
    signatures: tuple[Signatures, ...] = ()  # by segment, for texts and images
