"""The tables `changes` and `sizes`: what became of each cluster since the last run."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.kernels.id_matching import NEW, STRANGE
from unsupervised_core.store.clustering import Clustering
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Integers, StoredFile

EVENTS = ("born", "split", "merged", "retired", "grew", "shrank")
RELATED = 5
SIZES_RUNS, SIZES_ROWS = 90, 1_000_000  # the most that `sizes` keeps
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
SIZES = pa.schema(
    {
        "run": pa.string(),
        "started": pa.timestamp("us", "UTC"),
        "cluster": pa.int64(),
        "size": pa.int64(),
    }
)

Tables = dict[str, tuple[StoredFile, ...]]


@dataclass(frozen=True)
class Moves:
    """Where the items of this run's clusters came from."""

    shared: Integers  # rows of a cluster id, an old id or NEW or STRANGE, and their items
    new_sums: Mapping[int, float] | None  # by id, of new items' distances to the old centroids


def record_changes(space: Workspace, last: Manifest | None, moves: Moves) -> Tables:
    """Write both tables."""
    sizes: Counter[int] = Counter()
    for cluster, _, items in moves.shared.tolist():
        sizes[cluster] += items
    return _write(space, last, changes(_sizes_of(space, last), moves), sizes)


def keep_clusters(space: Workspace, last: Manifest) -> tuple[Clustering, Tables]:
    """The record and both tables of a run that keeps the last one's clusters. It needs no Dask."""
    tables = _write(space, last, CHANGES.empty_table(), _sizes_of(space, last))
    return replace(last.clustering, novelty=None), tables


def changes(before: Mapping[int, int], moves: Moves) -> pa.Table:
    """One row for each cluster that began, ended or changed its size."""
    took: defaultdict[int, Counter[int]] = defaultdict(Counter)
    gave: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for cluster, old, items in sorted(moves.shared.tolist()):
        took[cluster][old] = gave[old][cluster] = items
    rows: list[dict[str, Any]] = []
    for cluster in sorted({*before, *took}):
        size, was = took[cluster].total(), before.get(cluster, 0)
        if size == was:
            continue
        far = took[cluster][STRANGE]
        new = took[cluster][NEW] + far
        event, items = _event(was, size, new, survivors=gave[cluster].total())
        others = (took if size > was else gave)[cluster].most_common()
        sums = moves.new_sums
        rows.append(
            {
                "cluster": cluster,
                "event": event,
                "related": [it for it, _ in others if it >= 0 and it != cluster][:RELATED],
                "items": items,
                "size_before": was,
                "size": size,
                "new_items": new,
                "far_items": None if sums is None else far,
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


def _sizes_of(space: Workspace, last: Manifest | None) -> dict[int, int]:
    if last is None:
        return {}
    table = space.files.read_table(last.tables["clusters"][0], ["cluster", "size"])
    return dict(zip(table["cluster"].to_pylist(), table["size"].to_pylist(), strict=True))


def _write(
    space: Workspace, last: Manifest | None, events: pa.Table, sizes: Mapping[int, int]
) -> Tables:
    ids = sorted(sizes)
    columns = [[space.run] * len(ids), [space.started] * len(ids), ids, [sizes[it] for it in ids]]
    history = pa.table(columns, schema=SIZES)
    if last:
        past = space.files.read_table(last.tables["sizes"][0])
        # Runs come in order, so these count the rows of the latest run, the latest two, and so on.
        rows = np.cumsum(past["run"].value_counts().field("counts").to_numpy()[::-1])
        rows = rows[rows <= SIZES_ROWS - len(history)][: SIZES_RUNS - 1]
        history = pa.concat_tables([past.slice(len(past) - rows.max(initial=0)), history])
    return {
        name: (space.files.write_table(space.own(f"{name}/00000.parquet"), table),)
        for name, table in {"changes": events, "sizes": history}.items()
    }


quiet_night = keep_clusters  # TEMPORARY
