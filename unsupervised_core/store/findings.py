"""What a manifest keeps of the search for duplicates and outliers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Findings:
    duplicate_distance: float = 0.0  # the threshold, in the metric
    duplicate_groups: int = 0
    duplicates: int = 0  # members of a group other than the one to keep
