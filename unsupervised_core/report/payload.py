"""The data that the page's scripts read, as JSON values. `page/data.js` unpacks it.

The scripts refer to an item by its position among the shown items, where the map's come first.
Functions with a `length` cut every text to that many characters.
"""

import base64
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.sql import find_rows
from unsupervised_core.numerics.distances import from_squared_euclidean
from unsupervised_core.profiles.tables import describe
from unsupervised_core.report.tables import CELL_LENGTH, TEXT_LENGTH, ReportTables
from unsupervised_core.trends.news import News
from unsupervised_core.types import Metric

_HISTORY_CELLS = 200_000  # of sizes or of trends. With many clusters, less of the past is shown.
_PERIODS = 120  # More bars than these would be thinner than two pixels.


def shown_items(tables: ReportTables) -> pa.Table:
    """The items of the map, row for row with its points, and then the others."""
    is_mapped = pc.is_in(tables.items["key"], tables.points["key"].combine_chunks())
    halves = [tables.items.filter(is_mapped), tables.items.filter(pc.invert(is_mapped))]
    return pa.concat_tables(halves).combine_chunks()  # Both tables are sorted by key.


def items(tables: ReportTables, shown: pa.Table, length: int) -> dict[str, Any]:
    sources = shown["source"].combine_chunks().cast(pa.string()).dictionary_encode()
    found = {
        "key": typed_array(shown["key"], "f8"),
        "id": truncate(shown["id"], length),
        "sources": truncate(sources.dictionary, length, keep_end=True),
        "source": typed_array(sources.indices, "i4"),
        "isNew": typed_array(pc.greater_equal(shown["key"], tables.first_new_key), "u1"),
        "isDuplicate": typed_array(shown["duplicate_group"].is_valid(), "u1"),
        "cluster": typed_array(shown["cluster"], "f8"),
        "row": typed_array(shown["row"], "f8"),
        "distance": typed_array(shown["distance"], "f4"),
        "outlier": typed_array(shown["outlier_score"], "f4"),
    }
    if "text" in shown.column_names:
        return found | {"text": truncate(shown["text"], length)}
    if "cells" in shown.column_names:
        cell_length = max(2, length * CELL_LENGTH // TEXT_LENGTH)
        return found | {"cells": truncate(pc.list_flatten(shown["cells"]), cell_length)}
    if "defects" in shown.column_names:
        found["defects"] = [it or [] for it in shown["defects"].to_pylist()]
    thumbnails = tables.thumbnails
    return found | {
        "picture": typed_array(find_rows(thumbnails, "hash", shown["hash"]), "i4"),
        "pictures": [base64.b64encode(it).decode() for it in thumbnails["thumbnail"].to_pylist()],
    }


def points(table: pa.Table, shown: pa.Table) -> dict[str, Any]:
    """The map's coordinates, and its neighbour graph in compressed sparse rows."""
    counts = pc.list_value_length(table["neighbor_keys"]).to_numpy()
    neighbors = find_rows(shown, "key", pc.list_flatten(table["neighbor_keys"]))
    return {
        "axes": {it: typed_array(table[it], "f4") for it in "xyz" if it in table.column_names},
        "starts": typed_array(np.append(0, np.cumsum(counts)), "i4"),
        "neighbors": typed_array(neighbors, "i4"),
        "distances": typed_array(pc.list_flatten(table["distances"]), "f4"),
    }


def clusters(table: pa.Table, shown: pa.Table, metric: Metric, length: int) -> dict[str, Any]:
    """A cluster's spread is the root mean square of its members' distances from the centroid.

    Under cosine it is their mean distance.
    """

    def shown_members(column: str) -> list[list[int]]:
        positions = iter(find_rows(shown, "id", pc.list_flatten(table[column])).tolist())
        counts = pc.list_value_length(table[column]).to_pylist()
        lists = ([next(positions) for _ in range(count)] for count in counts)
        return [it[: it.index(-1)] if -1 in it else it for it in lists]

    squares = table["inertia"].to_numpy() / np.maximum(table["size"].to_numpy(), 1)
    borderline = shown_members("borderline")
    others = zip(table["borderline_clusters"].to_pylist(), borderline, strict=True)
    return {
        "id": table["cluster"].to_pylist(),
        "name": truncate(table["name"], length),
        "size": table["size"].to_pylist(),
        "spread": typed_array(from_squared_euclidean(squares, metric), "f4"),
        "typical": shown_members("exemplars"),
        "borderline": borderline,
        "borderlineClusters": [ids[: len(members)] for ids, members in others],
        "nearest": table["nearest"].to_pylist(),
    }


def themes(table: pa.Table, listed: Collection[int], length: int) -> list[dict[str, Any]]:
    """Largest first, with those of their clusters that the page lists."""
    table = table.sort_by([("size", "descending"), ("theme", "ascending")])
    return [
        {"id": row["theme"], "name": name, "size": row["size"]}
        | {"clusters": [it for it in row["clusters"] if it in listed]}
        for row, name in zip(table.to_pylist(), truncate(table["name"], length), strict=True)
    ]


def profiles(rows: pa.Table, ids: Iterable[int]) -> list[list[dict[str, Any]]]:
    """A list of rows for each of these clusters."""
    found: dict[int, list[dict[str, Any]]] = {it: [] for it in ids}
    for row in rows.filter(pc.is_in(rows["cluster"], pa.array(found, pa.int64()))).to_pylist():
        subject, _, comparison = describe(row).rpartition(": ")
        shares = {"share": row["share"], "overall": row["overall_share"]}
        found[row["cluster"]].append({"subject": subject, "comparison": comparison, **shares})
    return list(found.values())


def trends(table: pa.Table, unit: str, ids: Sequence[int]) -> dict[str, Any]:
    """The newest periods, as matrices with a row for each of these clusters."""
    periods = table["period"].unique()
    # The first night brought a backlog, beside which no other would show.
    first = max(int(unit == "night"), len(periods) - min(_PERIODS, _HISTORY_CELLS // len(ids)))
    rows = find_rows(table, "cluster", pa.array(ids))[:, None] + np.arange(first, len(periods))
    shown = table.take(rows.ravel())
    return {
        "unit": unit,
        "periods": [it.isoformat(timespec="seconds") for it in periods[first:].to_pylist()],
        "items": typed_array(shown["items"], "i4"),
        "expected": typed_array(shown["expected"], "f4"),
        "surge": typed_array(shown["surge"], "u1"),
    }


def news(found: Iterable[News], listed: Collection[int], noun: str) -> list[dict[str, Any]]:
    return [
        {"cluster": it.cluster, "event": it.event, "title": it.title, "text": it.describe(noun)}
        for it in found
        if it.cluster in listed
    ]


def ended(table: pa.Table, length: int) -> list[tuple[int, str]]:
    return list(zip(table["cluster"].to_pylist(), truncate(table["name"], length), strict=True))


def history(sizes: pa.Table, ids: Iterable[int]) -> dict[str, Any]:
    """These clusters' sizes in each recent run, as a matrix with a row for each cluster."""
    clusters = pa.array(sorted(ids), pa.int64())
    runs = sizes["run"].unique()[-max(2, _HISTORY_CELLS // len(clusters)) :]
    row = pc.index_in(sizes["cluster"], clusters).fill_null(-1).to_numpy()
    column = pc.index_in(sizes["run"], runs).fill_null(-1).to_numpy()
    matrix, is_shown = np.zeros((len(clusters), len(runs))), (row >= 0) & (column >= 0)
    matrix[row[is_shown], column[is_shown]] = sizes["size"].to_numpy()[is_shown]
    started = sizes["started"].take(pc.index_in(runs, sizes["run"]))
    return {
        "clusters": clusters.to_pylist(),
        "times": [it.isoformat(timespec="seconds") for it in started.to_pylist()],
        "sizes": typed_array(matrix.reshape(-1), "f8"),
    }


def duplicates(table: pa.Table, shown: pa.Table) -> list[dict[str, Any]]:
    groups: dict[int, dict[str, Any]] = {}
    positions = find_rows(shown, "key", table["key"]).tolist()
    for it, item in zip(table.to_pylist(), positions, strict=True):
        group = groups.setdefault(it["duplicate_group"], {"size": it["size"], "members": []})
        group["members"].append({"item": item, "kind": it["kind"], "distance": it["distance"]})
    return list(groups.values())


def rejects(table: pa.Table, length: int) -> list[dict[str, Any]]:
    reasons: dict[str, dict[str, Any]] = {}
    texts = [
        truncate(table[it], length, keep_end=it == "source") for it in ("reason", "source", "id")
    ]
    for it, reason, source, id in zip(table.to_pylist(), *texts, strict=True):
        entry = {"reason": reason, "count": it["rows"], "rows": []}
        reject = {"source": source, "row": it["row"], "id": id}
        reasons.setdefault(it["reason"], entry)["rows"].append(reject)
    return list(reasons.values())


def truncate(texts: pa.Array, length: int, *, keep_end: bool = False) -> list[Any]:
    def shortened(text: str) -> str:
        return "…" + text[-length:] if keep_end else text[:length] + "…"

    return [shortened(it) if it and len(it) > length else it for it in texts.to_pylist()]


def typed_array(values: Any, dtype: str) -> dict[str, str]:
    """Numbers as a JavaScript typed array in Base64, which is short and can hold NaN."""
    data = np.asarray(values).astype("<" + dtype).tobytes()
    return {"$" + dtype: base64.b64encode(data).decode()}
