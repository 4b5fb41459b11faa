"""What the page reads. The public methods of `Browsing` answer `page/remote.js`, in JSON values."""

import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Annotated, Any

import pyarrow.compute as pc
from pydantic import Field

from unsupervised_core.clustering.records import Clustering
from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.explore.fields import field_of, fields_of, input_names
from unsupervised_core.explore.selection import Query, Selection, nearest_items
from unsupervised_core.explore.snapshot import TEXT_LENGTH, OpenStore, Snapshot
from unsupervised_core.explore.worker import Worker
from unsupervised_core.features.words import check_takes_words
from unsupervised_core.labels.current import count_values
from unsupervised_core.report.render import Extension, render, with_newest_work
from unsupervised_core.report.tables import MAX_COLUMNS
from unsupervised_core.report.thumbnails import bytes_for_side, thumbnail
from unsupervised_core.sources.columns.cells import as_text, name_key, name_keys
from unsupervised_core.sources.records import INPUT, version_of

APP = Extension(
    __package__,
    "app.html",
    styles=("app", "labelling"),
    scripts=("remote", "forms", "filters", "curation", "queue", "bulk", "labelling", "app"),
)
MAX_PAGE = 100  # items
_NEIGHBORS = 10
_WARM_ITEMS = 1_000_000  # More would not fit in the cache.
_LISTED_VALUES = 500  # of a category, the commonest


class Browsing:
    def __init__(self, store: OpenStore, worker: Worker) -> None:
        self._store, self._worker = store, worker

    def draw_map(self) -> None:
        """Return once the page has a map, which a run with --no-report has left out."""
        self._store.newest().run.draw_map(self._worker)

    def state(self) -> dict[str, Any]:
        return _state(self._store.newest())

    def find(
        self,
        query: Query,
        start: Annotated[int, Field(ge=0)],
        count: Annotated[int, Field(ge=1, le=MAX_PAGE)],
    ) -> dict[str, Any]:
        snapshot = self._store.newest()
        selection = Selection(snapshot, query)
        keys = selection.first(min(start + count, snapshot.manifest.counts.items))[start:]
        distances = selection.distances
        return {
            "total": len(selection),
            "rows": snapshot.describe(keys),
            "distances": None if distances is None else [distances[it] for it in keys],
            "onMap": selection.among(snapshot.run.tables.points["key"]),
            "like": snapshot.describe([] if query.like is None else [query.like]),
        }

    def tally(self, words: str) -> list[tuple[Any, int]]:
        """Each cluster that has members with these words, and their number."""
        snapshot, counts = self._store.newest(), Counter[Any]()
        for segment, mask in enumerate(Selection(snapshot, Query(words=words)).masks):
            counts.update(count_values(snapshot.items(segment)["cluster"].filter(mask)))
        return list(counts.items())

    def item(self, key: int) -> dict[str, Any] | None:
        snapshot = self._store.newest()
        if not (rows := snapshot.describe([key])):
            return None
        [distances] = nearest_items(snapshot, [key], _NEIGHBORS)
        return {
            "row": rows[0],
            "details": details_of(snapshot, key),
            "neighbors": snapshot.describe(list(distances)),
            "distances": list(distances.values()),
        }

    def fields(self) -> list[dict[str, str]]:
        return [
            {"name": it.name, "dtype": it.dtype} for it in fields_of(self._store.newest()).values()
        ]

    def values(self, field: str) -> list[Any]:
        """A category's commonest values with their counts; or the least and the greatest number."""
        snapshot = self._store.newest()
        found = field_of(snapshot, field)
        columns = map(found.read, snapshot.segments)
        if found.dtype in ("number", "time"):
            ends = [end.as_py() for it in columns for end in pc.min_max(it).values()]
            return [
                pick((it for it in ends if it is not None), default=None) for pick in (min, max)
            ]
        counts = Counter[Any]()
        for column in columns:
            counts.update(count_values(column))
            counts[None] += column.null_count
            counts = Counter(dict(counts.most_common(100 * _LISTED_VALUES)))
        return (+counts).most_common(_LISTED_VALUES)

    def colours(self, field: str) -> dict[str, Any]:
        """A field's value for each point of the map."""
        snapshot = self._store.newest()
        found = field_of(snapshot, field)
        values = snapshot.values(snapshot.run.tables.points["key"], found.read)
        return {"dtype": found.dtype, "keys": list(values), "values": list(values.values())}


class Page:
    """The HTML of the newest commit."""

    def __init__(self, store: OpenStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._rendered: tuple[object, bytes] = None, b""

    def html(self) -> bytes:
        with self._lock:
            snapshot = self._store.newest()
            has_map = snapshot.run.has_map
            if self._rendered[0] != (version := (snapshot.commit.number, has_map)):
                manifest = with_newest_work(snapshot.manifest, snapshot.commit)
                app = _state(snapshot) | {"readsWords": _reads_words(snapshot), "hasMap": has_map}
                html = render(snapshot.files, manifest, snapshot.run.tables, APP, {"app": app})
                self._rendered = version, html
            return self._rendered[1]


def warm_up(store: OpenStore) -> None:
    """Read what the first list and the first search will need. They would report any failure."""
    with suppress(UnsupervisedError):
        snapshot = store.newest()
        starts = accumulate((it.content.rows for it in snapshot.manifest.segments), initial=0)
        first = [at for at, it in zip(snapshot.segments, starts, strict=False) if it < _WARM_ITEMS]
        keys = [int(snapshot.keys(it)[0]) for it in first]
        snapshot.describe(keys)
        # A joint model's text tower is large, so it waits for somebody who wants it.
        has_texts = _reads_words(snapshot) and not snapshot.modality.is_visual
        query = Query(meaning="a") if has_texts else Query(like=keys[0])
        Selection(snapshot, query).distances  # noqa: B018


def picture(snapshot: Snapshot, key: int, side: int) -> bytes | None:
    """An image as WebP. Loading checks its hash, so no other file can be served in its place."""
    for segment, positions in snapshot.locate([key] if snapshot.modality.is_visual else []):
        rows = snapshot.content_rows(segment, ["content", "hash"], positions)
        return snapshot.modality.thumbnails(rows, partial(thumbnail, limit=bytes_for_side(side)))[0]
    return None


def details_of(snapshot: Snapshot, key: int) -> list[tuple[str, str]]:
    """An item's filled input cells, without those that the page shows as the item itself."""
    cells = snapshot.modality.report_columns()
    own = cells[:MAX_COLUMNS] or [it.name for it in snapshot.layout.columns]
    shown, details = name_keys(INPUT + it for it in own), []
    for segment, positions in snapshot.locate([key]):
        for name in (it for it in input_names(snapshot) if name_key(it) not in shown):
            [cell] = as_text(snapshot.content(segment, name).take(positions)).to_pylist()
            details += [(name.removeprefix(INPUT), cell[:TEXT_LENGTH])] if cell else []
    return details


def _state(snapshot: Snapshot) -> dict[str, Any]:
    """A page of another `commit` is out of date. One of another `version` has other clusters."""
    commit = snapshot.commit
    return {
        "commit": commit.number,
        "version": version_of(commit.run, commit.tables["clusters"], commit.forgotten),
        "edits": [it.kind for it in snapshot.manifest.section(Clustering).edits],
    }


def _reads_words(snapshot: Snapshot) -> bool:
    """An encoder object exists only in the program that ran the job."""
    features = snapshot.manifest.features
    with suppress(InputError):
        check_takes_words(features, "A search")
        return features.encoder.settings.get("family") != "object"
    return False
