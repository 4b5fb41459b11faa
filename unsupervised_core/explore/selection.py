"""Evaluate a query of the page: a mask for each segment, and a top-k reduction for a page of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.explore import words
from unsupervised_core.explore.fields import field_of, input_names
from unsupervised_core.explore.snapshot import Snapshot
from unsupervised_core.explore.words import BEGINNING, INSIDE, NO_MATCH, WHOLE
from unsupervised_core.features import queries
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.sources.columns.cells import as_text
from unsupervised_core.types import Integers

# The results of a search by meaning, and the nearest items among which filters look for them.
_NEAREST, _FILTERED_NEAREST = 96, 480


@dataclass(frozen=True)
class Filter:
    """A field has one of the `values`, lies from `low` to `high`, or `contains` a text."""

    field: str
    values: tuple[str | None, ...] | None = None
    low: float | None = None
    high: float | None = None
    contains: str | None = None

    def mask(self, snapshot: Snapshot, segment: int) -> NDArray[np.bool_]:
        field = field_of(snapshot, self.field)
        column = field.read(segment)
        if field.dtype == "category":
            return _mask(pc.is_in(column, pa.array(self.values or (), column.type)))
        if field.dtype == "text":
            return _mask(pc.match_substring(column, self.contains or "", ignore_case=True))
        values = np.asarray(column)  # NumPy compares in the column's own precision.
        low, high = self.low, self.high
        return (values >= (-np.inf if low is None else low)) & (
            values <= (np.inf if high is None else high)
        )


@dataclass(frozen=True)
class Query:
    """The items that meet all its conditions. `report/page/source.js` makes it from the view."""

    theme: int | None = None
    cluster: int | None = None
    label: str | None = None
    words: str | None = None
    meaning: str | None = None  # The nearest to this text, nearest first;
    like: int | None = None  # or to the item with this key.
    keys: tuple[int, ...] | None = None
    filters: tuple[Filter, ...] = ()
    order: Literal["typical", "newest", "strange", "unsure", "random"] = "typical"


class Selection:
    def __init__(self, snapshot: Snapshot, query: Query) -> None:
        self._snapshot, self._query = snapshot, query

    @cached_property
    def distances(self) -> dict[int, float] | None:
        """For a search by meaning, the nearest items' distances by key, nearest first."""
        snapshot, query = self._snapshot, self._query
        if query.meaning is None and query.like is None:
            return None
        top = _FILTERED_NEAREST if query.filters else _NEAREST
        if query.like is not None:
            return nearest_items(snapshot, [query.like], top)[0]
        index = snapshot.run.index
        asked = queries.from_value(index.files, snapshot.manifest, "text", query.meaning, None)
        hits = index.nearest_to(asked, top)
        return dict(zip(hits.keys[0].tolist(), hits.distances[0].tolist(), strict=True))

    @cached_property
    def masks(self) -> list[NDArray[np.bool_]]:
        masks = [self._mask(it) for it in self._snapshot.segments]
        if not self._query.words:
            return masks
        ranks = [np.where(mask, self._ranks(at), NO_MATCH) for at, mask in enumerate(masks)]
        worst = BEGINNING if any((it <= BEGINNING).any() for it in ranks) else INSIDE
        return [it <= worst for it in ranks]

    def __len__(self) -> int:
        return sum(map(np.count_nonzero, self.masks))

    def keys(self) -> Integers:
        return np.concatenate([self._snapshot.keys(at)[it] for at, it in enumerate(self.masks)])

    def among(self, keys: Any) -> list[int]:
        """Those of these keys that are selected."""
        places = ((at, it[self.masks[at][it]]) for at, it in self._snapshot.locate(keys))
        return [key for at, it in places for key in self._snapshot.keys(at)[it].tolist()]

    def first(self, count: int) -> list[int]:
        """The keys of the first items, in the query's order."""
        if self.distances is not None:
            selected = set(self.among(list(self.distances)))
            return [key for key in self.distances if key in selected][:count]

        def top(rows: pa.Table) -> pa.Table:
            order = [(name, "ascending") for name in rows.column_names]
            return rows.take(pc.select_k_unstable(rows, count, order))

        filled = ((at, mask) for at, mask in enumerate(self.masks) if mask.any())
        parts = [top(pa.table({k: v[it] for k, v in self._order(at).items()})) for at, it in filled]
        return list(top(pa.concat_tables(parts))["key"].to_pylist()) if parts else []

    def _mask(self, segment: int) -> NDArray[np.bool_]:
        snapshot, query = self._snapshot, self._query
        items = snapshot.items(segment)
        mask = np.ones(len(items), np.bool_)
        for name, id in ("theme", query.theme), ("cluster", query.cluster):
            if id is not None:
                mask &= _mask(pc.equal(items[name], id)) if name in items.column_names else False
        if query.label is not None:
            labels = snapshot.labels(segment)["label"]
            mask &= _mask(pc.equal(labels.cast(pa.string()), query.label))
        for keys in query.keys, self.distances:
            if keys is not None:
                mask &= np.isin(snapshot.keys(segment), np.fromiter(keys, np.int64))
        for condition in query.filters:
            mask &= condition.mask(snapshot, segment)
        return mask

    def _ranks(self, segment: int) -> NDArray[np.uint8]:
        snapshot, asked = self._snapshot, self._query.words or ""

        def rank() -> NDArray[np.uint8]:
            ids = snapshot.items(segment)["id"].combine_chunks()
            is_written = pa.types.is_large_string(snapshot.modality.content_type)
            names = ["content"] if is_written else input_names(snapshot)
            parts = [as_text(snapshot.content(segment, it)) for it in names]
            # An id that derives from the content is hex digits, in which "fee" means nothing.
            parts += [ids if snapshot.layout.ids != "content" else pa.repeat("", len(ids))]
            *parts, space = (it.cast(pa.large_string()) for it in (*parts, pa.scalar(" ")))
            texts = pc.binary_join_element_wise(*parts, space, null_handling="replace")
            found = words.ranks(texts, asked)
            found[_mask(pc.equal(ids, asked))] = WHOLE
            return found

        return snapshot.run.get(("words", segment), rank, asked)

    def _order(self, segment: int) -> dict[str, NDArray[Any]]:
        """The columns to sort by, each ascending."""
        snapshot, order = self._snapshot, self._query.order
        items, keys = snapshot.items(segment), snapshot.keys(segment)
        columns: dict[str, Any] = {"rank": self._ranks(segment)} if self._query.words else {}
        if order == "typical":
            columns |= {"old": ~snapshot.is_new(segment), "by": np.asarray(items["distance"])}
        elif order == "strange":
            columns["by"] = -np.asarray(items["outlier_score"].fill_null(0))
        elif order == "unsure":
            rows = snapshot.labels(segment)
            is_predicted = pc.and_not(rows["label"].is_valid(), rows["is_given"])
            columns["by"] = np.where(is_predicted, rows["confidence"].fill_null(1), 2)
        else:
            columns["by"] = -keys if order == "newest" else hash_uniform(keys, 0)
        return columns | {"key": keys}


def nearest_items(snapshot: Snapshot, keys: list[int], top: int) -> list[dict[int, float]]:
    """For each of these items, the nearest others' distances by key, nearest first."""
    if sum(len(positions) for _, positions in snapshot.locate(keys)) < len(keys):
        raise InputError("This item has left the store. Reload the page.")
    index = snapshot.run.index
    hits = index.nearest(index.vectors_of(np.array(keys, np.int64)), top + 1)
    lists = zip(keys, hits.keys.tolist(), hits.distances.tolist(), strict=True)
    return [
        dict([pair for pair in zip(found, distances, strict=True) if pair[0] != key][:top])
        for key, found, distances in lists
    ]


def _mask(values: Any) -> NDArray[np.bool_]:
    return np.asarray(values.fill_null(False))
