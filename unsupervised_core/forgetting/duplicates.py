"""A run's duplicate groups without the erased items. Each group that is left keeps one member."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.kernels import to_distance, to_points
from unsupervised_core.forgetting.tables import Eraser, with_values
from unsupervised_core.forgetting.targets import is_in
from unsupervised_core.store.manifest import Manifest


@dataclass(frozen=True)
class Regrouping:
    """New values for the remaining members of the groups that lose one, by key."""

    members: dict[int, dict[str, Any]] = field(default_factory=dict)
    alone: set[int] = field(default_factory=set)  # the members that have no copy left

    def of_duplicates(self, rows: pa.Table) -> pa.Table:
        return with_values(rows.filter(~is_in(rows["key"], self.alone)), "key", self.members)

    def of_items(self, rows: pa.Table) -> pa.Table:
        names = ("duplicate_group", "keep")
        updates = {key: {name: it[name] for name in names} for key, it in self.members.items()}
        updates |= {key: {"duplicate_group": None, "keep": True} for key in self.alone}
        return with_values(rows, "key", updates)


def regroup(eraser: Eraser, manifest: Manifest) -> Regrouping:
    table, result = manifest.tables["duplicates"], Regrouping()
    groups = {row["duplicate_group"] for row in eraser.erased(table)}
    members = defaultdict(list)
    for file in table if groups else ():
        rows = eraser.files.read_table(file)
        rows = rows.filter(is_in(rows["duplicate_group"], groups) & ~eraser.targets.among(rows))
        for row in rows.to_pylist():
            members[row["duplicate_group"]].append(row)
    result.alone.update(rows[0]["key"] for rows in members.values() if len(rows) == 1)
    several = [rows for rows in members.values() if len(rows) > 1]
    orphans = [rows for rows in several if not any(row["keep"] for row in rows)]
    keys = {row["key"] for rows in orphans for row in rows}
    hashes = eraser.of_items(manifest, "content", "hash", keys)
    vectors = eraser.of_items(manifest, "features", "vector", keys)
    for rows in orphans:
        kept = min(rows, key=lambda row: (row["kind"] != "exact", row["distance"], row["key"]))
        for row in rows:
            pair = np.stack([vectors[row["key"]], vectors[kept["key"]]])
            length = np.linalg.norm(np.subtract(*to_points(pair, manifest.features.metric)))
            is_exact = hashes[row["key"]] == hashes[kept["key"]]
            row |= {
                "duplicate_group": kept["key"],
                "kept_id": kept["id"],
                "keep": row is kept,
                "kind": "kept" if row is kept else "exact" if is_exact else "near",
                "distance": float(to_distance(length, manifest.features.metric)),
            }
    for rows in several:
        result.members.update({row["key"]: row | {"size": len(rows)} for row in rows})
    return result
