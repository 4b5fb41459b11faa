"""Take erased items out of a run's clusters. Every remaining item stays in its cluster.

Sizes and inertia are corrected by subtraction. A centroid is computed again only where the erased
items made up enough of its cluster to show in it, and names lose the words that only they had.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import encoders
from unsupervised_core.clustering.records import REVEALING_SHARE, Clustering
from unsupervised_core.numerics.distances import from_euclidean, to_euclidean, to_euclidean_space
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.eraser import Eraser, is_in, with_texts, with_values, without_entries
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import StoredFile


@dataclass(frozen=True)
class ClusterLosses:
    """What the erasure does to one run's clusters."""

    ids: frozenset[str]  # of the erased items in this run
    lost: Counter[int]  # items, by cluster
    lost_new: Counter[int]  # those of them that came with this run
    emptied: frozenset[int]
    clusters: dict[int, dict[str, Any]]  # new values in the table `clusters`, by cluster
    items: dict[int, dict[str, Any]]  # and in the table `items`, by key


def find_losses(eraser: Eraser, manifest: Manifest) -> ClusterLosses:
    erased, metric = eraser.erased_rows(manifest.tables["items"]), manifest.features.metric
    lost = Counter(row["cluster"] for row in erased)
    first_new = manifest.next_key - manifest.counts.items_new
    lost_new = Counter(row["cluster"] for row in erased if row["key"] >= first_new)
    squares: defaultdict[int, float] = defaultdict(float)
    for row in erased:
        squares[row["cluster"]] += float(to_euclidean(row["distance"], metric)) ** 2
    before = eraser.before.read_table(
        manifest.tables["clusters"][0], ["cluster", "size", "inertia"]
    )
    clusters = {
        it: {"size": row["size"] - lost[it], "inertia": max(0.0, row["inertia"] - squares[it])}
        for row in before.to_pylist()
        if (it := row["cluster"]) in lost
    }
    emptied = frozenset(it for it, row in clusters.items() if not row["size"])
    moved = [it for it in lost if lost[it] >= REVEALING_SHARE * (lost[it] + clusters[it]["size"])]
    ids = frozenset(row["id"] for row in erased)
    losses = ClusterLosses(ids, lost, lost_new, emptied, clusters, {})
    _recentre(eraser, manifest, set(moved) - emptied, losses)
    return losses


def _recentre(
    eraser: Eraser, manifest: Manifest, clusters: set[int], losses: ClusterLosses
) -> None:
    """Add these clusters' new centroids to `losses`, with their members' new distances."""
    members, features = defaultdict(list), manifest.features
    for file in manifest.tables["items"] if clusters else ():
        rows = eraser.before.read_table(file, ["key", "cluster"])
        rows = rows.filter(is_in(rows["cluster"], clusters) & ~eraser.items.mask(rows))
        for row in rows.to_pylist():
            members[row["cluster"]].append(row["key"])
    keys = {key for some in members.values() for key in some}
    vectors = eraser.item_values(manifest.segments, "features", "vector", keys)
    arrays, encoded = None, {}
    if keys and encoders.is_invertible(features.encoder) and features.encoder_arrays:
        arrays = read_arrays(eraser.after, features.encoder_arrays)
        encoded = eraser.item_values(manifest.segments, "encoded", "vector", keys)
    for cluster, some in members.items():
        points = to_euclidean_space(np.stack([vectors[key] for key in some]), features.metric)
        [centroid] = to_euclidean_space(points.mean(axis=0, keepdims=True), features.metric)
        euclidean = np.linalg.norm(points - centroid, axis=1)
        update = {"centroid": centroid.tolist(), "inertia": float((euclidean**2).sum())}
        if arrays:
            mean = np.mean([encoded[key] for key in some], axis=0, keepdims=True)
            if (centres := encoders.in_own_units(features.encoder, arrays, mean)) is not None:
                [update["center"]] = centres.to_pylist()
        losses.clusters[cluster] |= update
        distances = from_euclidean(euclidean, features.metric).tolist()
        losses.items.update(
            {key: {"distance": it} for key, it in zip(some, distances, strict=True)}
        )


def erase_from_clustering(
    eraser: Eraser,
    manifest: Manifest,
    losses: ClusterLosses,
    lost_by_run: Mapping[str, Counter[int]],
) -> None:
    """Rewrite the centroids, and `themes`, `changes` and `sizes`, of a run that loses items."""
    for file in manifest.tables.get("themes", ()):
        rewrite_themes(eraser, losses, file)
    _rewrite_centroids(eraser, losses, manifest.section(Clustering).centroids)
    _rewrite_changes(eraser, losses, manifest.tables["changes"][0])
    _rewrite_sizes(eraser, lost_by_run, manifest.tables["sizes"][0])


def rewrite_clusters(eraser: Eraser, losses: ClusterLosses, file: StoredFile) -> StoredFile:
    """Rewrite a copy of the table `clusters`. Commits that name clusters have their own."""

    def edit(rows: pa.Table) -> pa.Table:
        rows = with_values(rows, "cluster", losses.clusters)
        rows = rows.filter(~is_in(rows["cluster"], losses.emptied))
        rows = without_entries(rows, losses.ids, "exemplars", "examples")
        borderline = ("borderline", "borderline_examples", "borderline_clusters")
        rows = without_entries(rows, losses.ids, *borderline)
        rows = without_entries(rows, losses.emptied, *reversed(borderline))
        rows = without_entries(rows, losses.emptied, "nearest", "nearest_distances")
        rows = _without_private_centres(eraser, rows) if "center" in rows.column_names else rows
        return with_texts(_renamed(eraser, rows, "cluster"), "name", eraser.strings.without_ids)

    return eraser.rewrite(file, edit)


def rewrite_themes(eraser: Eraser, losses: ClusterLosses, file: StoredFile) -> StoredFile:
    def edit(rows: pa.Table) -> pa.Table:
        sizes = {
            it["theme"]: {"size": it["size"] - sum(losses.lost[own] for own in it["clusters"])}
            for it in rows.select(["theme", "size", "clusters"]).to_pylist()
        }
        rows = with_values(rows, "theme", sizes).filter(pc.field("size") > 0)
        return _renamed(eraser, without_entries(rows, losses.emptied, "clusters"), "theme")

    return eraser.rewrite(file, edit)


def _without_private_centres(eraser: Eraser, rows: pa.Table) -> pa.Table:
    """Where no category repeats, a cluster's commonest one is a single member's."""
    centres = dict(zip(rows["cluster"].to_pylist(), rows["center"].to_pylist(), strict=True))
    cells = {it for centre in centres.values() for it in centre.values() if isinstance(it, str)}
    private = eraser.strings.private(cells)
    updates = {
        cluster: {"center": {name: None if it in private else it for name, it in centre.items()}}
        for cluster, centre in centres.items()
        if private.intersection(centre.values())
    }
    return with_values(rows, "cluster", updates)


def _renamed(eraser: Eraser, rows: pa.Table, kind: str) -> pa.Table:
    """Make the automatic names of clusters or themes again, without terms that reveal an item."""
    revealing = eraser.strings.revealing(pc.list_flatten(rows["terms"]).unique().to_pylist())
    if not revealing:
        return rows
    automatic = "auto_name" if "auto_name" in rows.column_names else "name"
    taken, updates = set(rows[automatic].to_pylist()), {}
    for row in rows.select(list({kind, "name", automatic, "terms"})).to_pylist():
        if (terms := [it for it in row["terms"] if it not in revealing]) != row["terms"]:
            auto = ", ".join(terms) or f"{kind.title()} {row[kind]}"
            auto += f" ({row[kind]})" * (auto in taken)
            name = auto if row["name"] == row[automatic] else row["name"]
            updates[row[kind]] = {"terms": terms, automatic: auto, "name": name}
            taken.add(auto)
    return with_values(rows, kind, updates)


def rewrite_ended(eraser: Eraser, file: StoredFile) -> StoredFile:
    """Rewrite the names of the clusters that ended with this run, which its report shows."""

    def edit(rows: pa.Table) -> pa.Table:
        revealing = eraser.strings.revealing(rows["name"].to_pylist())
        ended = [it["cluster"] for it in rows.to_pylist() if it["name"] in revealing]
        rows = with_values(rows, "cluster", {it: {"name": f"Cluster {it}"} for it in ended})
        return with_texts(rows, "name", eraser.strings.without_ids)

    return eraser.rewrite(file, edit)


def _rewrite_centroids(eraser: Eraser, losses: ClusterLosses, file: StoredFile) -> None:
    moved = {it: row["centroid"] for it, row in losses.clusters.items() if "centroid" in row}
    if file.path in eraser.rewritten:
        return
    arrays = {name: it.copy() for name, it in read_arrays(eraser.before, file).items()}
    owners, anchors = arrays.pop("owners", np.empty(0, np.int64)), arrays.pop("anchors", None)
    is_stale = np.isin(owners, list(losses.lost))
    if not (moved or losses.emptied or is_stale.any()):
        return
    for cluster, centroid in moved.items():
        arrays["vectors"][arrays["ids"] == cluster] = centroid
    kept = ~np.isin(arrays["ids"], list(losses.emptied))
    arrays = {name: it[kept] for name, it in arrays.items()}
    if anchors is not None:
        # An anchor may stand for very few items, so the centroid does until the next run.
        stands_in = np.isin(arrays["ids"], owners[is_stale])
        arrays["anchors"] = np.concatenate([anchors[~is_stale], arrays["vectors"][stands_in]])
        arrays["owners"] = np.concatenate([owners[~is_stale], arrays["ids"][stands_in]])
    eraser.rewritten[file.path] = write_arrays(eraser.after, file.path, arrays)


def _rewrite_changes(eraser: Eraser, losses: ClusterLosses, file: StoredFile) -> None:
    def edit(rows: pa.Table) -> pa.Table:
        kept = []
        for row in rows.to_pylist():
            if lost := losses.lost[row["cluster"]]:
                new = losses.lost_new[row["cluster"]]
                row["size"] -= lost
                row["size_before"] = max(0, row["size_before"] - lost + new)
                row["new_items"] = max(0, row["new_items"] - new)
                row["far_items"] = row["far_items"] and min(row["far_items"], row["new_items"])
                row["items"] = min(row["items"], abs(row["size"] - row["size_before"]))
            if row["size"] != row["size_before"] and row["cluster"] not in losses.emptied:
                kept.append(row)
        return without_entries(pa.Table.from_pylist(kept, rows.schema), losses.emptied, "related")

    eraser.rewrite(file, edit)


def _rewrite_sizes(eraser: Eraser, lost: Mapping[str, Counter[int]], file: StoredFile) -> None:
    """The table covers earlier runs too, so `lost` has the losses of each run so far."""

    def edit(rows: pa.Table) -> pa.Table:
        pairs = zip(rows["run"].to_pylist(), rows["cluster"].to_pylist(), strict=True)
        sizes = rows["size"].to_numpy() - [lost[run][it] if run in lost else 0 for run, it in pairs]
        rows = rows.set_column(rows.column_names.index("size"), "size", pa.array(sizes))
        return rows.filter(sizes > 0)

    eraser.rewrite(file, edit)
