"""The data that the page's scripts read, as JSON values."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.report import material as limits
from unsupervised_core.report.material import Material

_HISTORY_CELLS = 200_000  # sizes; with many clusters, fewer nights are shown


class Rows:
    """The shown items, numbered so that those of the map come first."""

    def __init__(self, material: Material) -> None:
        mapped = pc.is_in(material.items["key"], material.points["key"].combine_chunks())
        halves = [material.items.filter(mapped), material.items.filter(pc.invert(mapped))]
        self.table = pa.concat_tables(halves).combine_chunks()  # Both are sorted by key.

    def numbers(self, column: str, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Each value's row, or -1."""
        own = self.table[column].combine_chunks()
        return pc.index_in(values.cast(own.type), own).fill_null(-1).to_numpy()


def items(material: Material, rows: Rows, length: int) -> dict[str, Any]:
    """Columns, with every text cut to this length."""
    table = rows.table
    sources = table["source"].combine_chunks().cast(pa.string()).dictionary_encode()
    found = {
        "id": cut(table["id"], length),
        "sources": cut(sources.dictionary, length, keep_end=True),
        "source": packed(sources.indices, "i4"),
        "isNew": packed(pc.greater_equal(table["key"], material.first_new_key), "u1"),
        "isDuplicate": packed(table["duplicate_group"].is_valid(), "u1"),
        "cluster": packed(table["cluster"], "f8"),
        "row": packed(table["row"], "f8"),
        "distance": packed(table["distance"], "f4"),
        "outlier": packed(table["outlier_score"], "f4"),
    }
    if "text" in table.column_names:
        return found | {"text": cut(table["text"], length)}
    if "cells" in table.column_names:
        most = max(2, length * limits.CELL_LENGTH // limits.TEXT_LENGTH)
        return found | {"cells": cut(pc.list_flatten(table["cells"]), most)}
    made = material.thumbnails
    return found | {
        "picture": packed(pc.index_in(table["hash"], made["hash"]).fill_null(-1), "i4"),
        "pictures": [base64.b64encode(it).decode() for it in made["thumbnail"].to_pylist()],
    }


def points(material: Material, rows: Rows) -> dict[str, Any]:
    table = material.points
    counts = pc.list_value_length(table["neighbor_keys"]).to_numpy()
    return {
        "axes": {it: packed(table[it], "f4") for it in "xyz" if it in table.column_names},
        "starts": packed(np.append(0, np.cumsum(counts)), "i4"),
        "neighbors": packed(rows.numbers("key", pc.list_flatten(table["neighbor_keys"])), "i4"),
        "distances": packed(pc.list_flatten(table["distances"]), "f4"),
    }


def clusters(table: pa.Table, rows: Rows, metric: str, length: int) -> dict[str, Any]:
    squares = table["inertia"].to_numpy() / np.maximum(table["size"].to_numpy(), 1)

    def members(name: str) -> list[list[int]]:
        numbers = iter(rows.numbers("id", pc.list_flatten(table[name])).tolist())
        counts = pc.list_value_length(table[name]).to_pylist()
        lists = ([next(numbers) for _ in range(count)] for count in counts)
        return [it[: it.index(-1)] if -1 in it else it for it in lists]

    borderline = members("borderline")
    rivals = zip(table["borderline_clusters"].to_pylist(), borderline, strict=True)
    return {
        "id": table["cluster"].to_pylist(),
        "name": cut(table["name"], length),
        "size": table["size"].to_pylist(),
        # Between unit vectors, half the square is the cosine distance.
        "spread": packed(squares / 2 if metric == "cosine" else np.sqrt(squares), "f4"),
        "typical": members("exemplars"),
        "borderline": borderline,
        "rivals": [ids[: len(shown)] for ids, shown in rivals],
        "nearest": table["nearest"].to_pylist(),
    }


def changes(table: pa.Table) -> dict[str, Any]:
    columns = ["cluster", "event", "related", "size_before", "size"]
    return dict(table.select(columns).slice(0, limits.CLUSTERS).to_pydict())


def ended(material: Material, length: int) -> list[tuple[int, str]]:
    table = material.ended
    return list(zip(table["cluster"].to_pylist(), cut(table["name"], length), strict=True))


def history(sizes: pa.Table, ids: Iterable[int]) -> dict[str, Any]:
    """These clusters' sizes in each recent run, a row a cluster."""
    clusters = pa.array(sorted(ids), pa.int64())
    runs = sizes["run"].unique()[-max(2, _HISTORY_CELLS // len(clusters)) :]
    row = pc.index_in(sizes["cluster"], clusters).fill_null(-1).to_numpy()
    column = pc.index_in(sizes["run"], runs).fill_null(-1).to_numpy()
    grid, shown = np.zeros((len(clusters), len(runs))), (row >= 0) & (column >= 0)
    grid[row[shown], column[shown]] = sizes["size"].to_numpy()[shown]
    started = sizes["started"].take(pc.index_in(runs, sizes["run"]))
    return {
        "clusters": clusters.to_pylist(),
        "times": [it.isoformat(timespec="seconds") for it in started.to_pylist()],
        "sizes": packed(grid.reshape(-1), "f8"),
    }


def duplicates(material: Material, rows: Rows) -> list[dict[str, Any]]:
    table, groups = material.duplicates, dict[int, dict[str, Any]]()
    numbers = rows.numbers("key", table["key"]).tolist()
    for it, item in zip(table.to_pylist(), numbers, strict=True):
        group = groups.setdefault(it["duplicate_group"], {"size": it["size"], "members": []})
        group["members"].append({"item": item, "kind": it["kind"], "distance": it["distance"]})
    return list(groups.values())


def rejects(material: Material, length: int) -> list[dict[str, Any]]:
    table, reasons = material.rejects, dict[str, dict[str, Any]]()
    texts = (cut(table[name], length, keep_end=name == "source") for name in ("source", "id"))
    shown = zip(table.to_pylist(), cut(table["reason"], length), *texts, strict=True)
    for it, reason, source, id in shown:
        found = reasons.setdefault(
            it["reason"], {"reason": reason, "count": it["rows"], "rows": []}
        )
        found["rows"].append({"source": source, "row": it["row"], "id": id})
    return list(reasons.values())


def cut(texts: pa.Array | pa.ChunkedArray, length: int, *, keep_end: bool = False) -> list[Any]:
    def shortened(text: str) -> str:
        return "…" + text[-length:] if keep_end else text[:length] + "…"

    return [shortened(it) if it and len(it) > length else it for it in texts.to_pylist()]


def packed(values: Any, kind: str) -> dict[str, str]:
    """Numbers as the bytes of a typed array, which is shorter than digits and can hold NaN."""
    return {"$" + kind: base64.b64encode(np.asarray(values).astype("<" + kind).tobytes()).decode()}
