"""The table `themes`, and `changes` and `sizes`: what became of each cluster since the last run."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.kernels.id_matching import NEW, NOVEL
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.manifest import Manifest, Tables
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Integers

EVENTS = ("born", "split", "merged", "retired", "stray", "grew", "shrank")
MIN_BIRTH = 5  # items. A later run's new cluster of fewer is "stray".
RELATED = 5  # clusters that a row of `changes` names
CHANGES = pa.schema(
    {
        "cluster": pa.int64(),
        "event": pa.string(),
        "related": pa.list_(pa.int64()),
        "items": pa.int64(),
        "size_before": pa.int64(),
        "size": pa.int64(),
        "new_items": pa.int64(),
        "far_items": pa.int64(),
        "new_distance": pa.float64(),
    }
)
SIZE_HISTORY = pa.schema(
    {
        "run": pa.string(),
        "started": pa.timestamp("us", "UTC"),
        "cluster": pa.int64(),
        "size": pa.int64(),
    }
)
THEMES = pa.schema({"theme": pa.int64(), "size": pa.int64(), "clusters": pa.list_(pa.int64())})


def themes_table(clusters: pa.Table) -> pa.Table:
    """Sum up the table `clusters` by theme. Each lists its clusters, the largest first."""
    rows = clusters.select(["theme", "size", "cluster"]).drop_null()
    themes = rows.sort_by([("size", "descending")]).group_by("theme", use_threads=False)
    totals = themes.aggregate([("size", "sum"), ("cluster", "list")]).sort_by("theme")
    return pa.table([totals[it] for it in ("theme", "size_sum", "cluster_list")], schema=THEMES)


def record_changes(
    workspace: Workspace,
    last: Manifest | None,
    overlaps: Integers,
    new_distance_sums: Mapping[int, float] | None,
) -> Tables:
    """Write both tables."""
    sizes: Counter[int] = Counter()
    for cluster, _, items in overlaps.tolist():
        sizes[cluster] += items
    return _write(
        workspace, last, changes(_sizes_of(workspace, last), overlaps, new_distance_sums), sizes
    )


def keep_clusters(workspace: Workspace, last: Manifest) -> tuple[Clustering, Tables]:
    """The record and both tables of a run that keeps the last one's clusters. It needs no Dask."""
    tables = _write(workspace, last, CHANGES.empty_table(), _sizes_of(workspace, last))
    return replace(last.section(Clustering), novelty=None), tables


def changes(
    before: Mapping[int, int], overlaps: Integers, sums: Mapping[int, float] | None
) -> pa.Table:
    """One row for each cluster that began, ended or changed its size.

    `before` has the last run's sizes by id, and `overlaps` has rows of (id, old id, items). `sums`
    has, by id, the sum of the new items' distances to the last run's centroids, if those compare.
    """
    received: defaultdict[int, Counter[int]] = defaultdict(Counter)
    gave: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for cluster, old, items in sorted(overlaps.tolist()):
        received[cluster][old] = gave[old][cluster] = items
    rows: list[dict[str, Any]] = []
    for cluster in sorted({*before, *received}):
        size, was = received[cluster].total(), before.get(cluster, 0)
        if size == was:
            continue
        novel = received[cluster][NOVEL]
        new = received[cluster][NEW] + novel
        event, items = _event(was, size, new, survivors=gave[cluster].total())
        event = "stray" if event == "born" and before and size < MIN_BIRTH else event
        others = (received if size > was else gave)[cluster].most_common()
        rows.append(
            {
                "cluster": cluster,
                "event": event,
                "related": [it for it, _ in others if it >= 0 and it != cluster][:RELATED],
                "items": items,
                "size_before": was,
                "size": size,
                "new_items": new,
                "far_items": None if sums is None else novel,
                "new_distance": sums[cluster] / new if sums and new else None,
            }
        )
    rows.sort(key=lambda row: (EVENTS.index(row["event"]), -row["items"]))
    return pa.Table.from_pylist(rows, CHANGES)


def _event(was: int, size: int, new: int, survivors: int) -> tuple[str, int]:
    if not was:
        return ("born", size) if 2 * new >= size else ("split", size - new)
    if not size:
        return ("merged", survivors) if 2 * survivors > was else ("retired", was)
    return "grew" if size > was else "shrank", abs(size - was)


def _sizes_of(workspace: Workspace, last: Manifest | None) -> dict[int, int]:
    if last is None:
        return {}
    table = workspace.files.read_table(last.tables["clusters"][0], ["cluster", "size"])
    return dict(zip(table["cluster"].to_pylist(), table["size"].to_pylist(), strict=True))


def _write(
    workspace: Workspace, last: Manifest | None, events: pa.Table, sizes: Mapping[int, int]
) -> Tables:
    ids = sorted(sizes)
    columns = [
        [workspace.run] * len(ids),
        [workspace.started] * len(ids),
        ids,
        [sizes[it] for it in ids],
    ]
    history = pa.table(columns, schema=SIZE_HISTORY)
    if last:
        past = workspace.files.read_table(last.tables["sizes"][0])
        # Runs come in order, so these count the rows of the latest run, the latest two, and so on.
        rows = np.cumsum(past["run"].value_counts().field("counts").to_numpy()[::-1])
        rows = rows[rows <= SIZES.size_history_rows - len(history)][: SIZES.size_history_runs - 1]
        history = pa.concat_tables([past.slice(len(past) - rows.max(initial=0)), history])
    return {
        name: (workspace.files.write_table(workspace.run_path(f"{name}/00000.parquet"), table),)
        for name, table in {"changes": events, "sizes": history}.items()
    }
