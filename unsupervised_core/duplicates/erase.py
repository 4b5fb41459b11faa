"""Take erased items out of a run's duplicate groups.

A group that loses its kept member keeps the nearest copy instead, and a group of one is dissolved.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.modalities import modality_of
from unsupervised_core.numerics.distances import from_euclidean, to_euclidean_space
from unsupervised_core.store.eraser import Eraser, is_in, with_values
from unsupervised_core.store.manifest import Manifest


@dataclass(frozen=True)
class Regrouping:
    """New values for the remaining members of the groups that lose one, by key."""

    members: dict[int, dict[str, Any]] = field(default_factory=dict)
    alone: set[int] = field(default_factory=set)  # the members that have no copy left

    def edit_duplicates(self, rows: pa.Table) -> pa.Table:
        return with_values(rows.filter(~is_in(rows["key"], self.alone)), "key", self.members)

    def edit_items(self, rows: pa.Table) -> pa.Table:
        names = ("duplicate_group", "keep")
        updates = {key: {name: it[name] for name in names} for key, it in self.members.items()}
        updates |= {key: {"duplicate_group": None, "keep": True} for key in self.alone}
        return with_values(rows, "key", updates)


def regroup(eraser: Eraser, manifest: Manifest) -> Regrouping:
    table, metric, result = manifest.tables["duplicates"], manifest.features.metric, Regrouping()
    groups = {row["duplicate_group"] for row in eraser.erased_rows(table)}
    members = defaultdict(list)
    for file in table if groups else ():
        rows = eraser.before.read_table(file)
        rows = rows.filter(is_in(rows["duplicate_group"], groups) & ~eraser.items.mask(rows))
        for row in rows.to_pylist():
            members[row["duplicate_group"]].append(row)
    result.alone.update(rows[0]["key"] for rows in members.values() if len(rows) == 1)
    several = [rows for rows in members.values() if len(rows) > 1]
    without_keeper = [rows for rows in several if not any(row["keep"] for row in rows)]
    keys = {row["key"] for rows in without_keeper for row in rows}
    hashes = eraser.item_values(manifest.segments, "content", "hash", keys)
    vectors = eraser.item_values(manifest.segments, "features", "vector", keys)
    for rows in without_keeper:
        kept = min(rows, key=lambda row: (row["kind"] != "exact", row["distance"], row["key"]))
        for row in rows:
            pair = to_euclidean_space(np.stack([vectors[row["key"]], vectors[kept["key"]]]), metric)
            is_exact = hashes[row["key"]] == hashes[kept["key"]]
            row |= {
                "duplicate_group": kept["key"],
                "kept_id": kept["id"],
                "keep": row is kept,
                "kind": "kept" if row is kept else "exact" if is_exact else "near",
                "distance": float(from_euclidean(np.linalg.norm(pair[0] - pair[1]), metric)),
            }
    for rows in several:
        result.members.update({row["key"]: row | {"size": len(rows)} for row in rows})
    return result


def erase_from_findings(
    eraser: Eraser, manifest: Manifest, groups: Regrouping, kept: Sequence[bool]
) -> Findings:
    """Rewrite the table `duplicates` and the signatures. `kept` tells which segments remain."""
    findings, kinds = manifest.section(Findings), Counter[str]()
    for old in manifest.tables["duplicates"]:
        file = eraser.without_items(old, groups.edit_duplicates)
        kinds.update(eraser.after.read_table(file, ["kind"])["kind"].to_pylist())
    # Signatures agree with their segment row for row, and a remaining copy has the same hash.
    records = list(findings.signatures)
    for at, (segment, record) in enumerate(zip(manifest.segments, records, strict=False)):
        if (found := eraser.mask(segment.content)).any():
            file = eraser.rewrite(record.file, lambda rows, keep=~found: rows.filter(keep))  # type: ignore[misc]
            if record.defects:
                matcher = modality_of(manifest.features.layout).matcher(eraser.after)
                records[at] = replace(record, defects=matcher.count_defects(file))
    signatures = tuple(compress(records, kept))
    return replace(findings.with_counts(kinds), signatures=signatures, extensible=False)
