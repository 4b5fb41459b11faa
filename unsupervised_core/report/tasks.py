"""Gather a page's material from a run's tables and segments."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core import sources
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.modalities.previews import previews
from unsupervised_core.projection.stage import Sketch
from unsupervised_core.report import highlights, material
from unsupervised_core.report.material import Material
from unsupervised_core.report.thumbnails import allowance, refitted, thumbnail
from unsupervised_core.sources.columns.cells import as_text
from unsupervised_core.sources.streams import OutageError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import Integers, Layout, StoredFile

# Of all clusters together. Each still shows one typical and one borderline member.
_MOST_MEMBERS, _MOST_IMAGE_MEMBERS = 10_000, 3_000
_SHARE_IMAGES, _MOST_SHARES = 100, 100
_FACTS = ["key", "id", "source", "row", "cluster", "distance", "outlier_score", "duplicate_group"]
_THUMBNAILS = pa.schema({"hash": pa.binary(16), "thumbnail": pa.binary()})


@dataclass(frozen=True)
class Earlier:
    """What a page takes from the last run."""

    next_key: int = 0
    clusters: Sequence[StoredFile] = ()
    thumbnails: StoredFile | None = None


@dataclass(frozen=True)
class Wanted:
    keys: pa.Array
    ids: pa.Array


def gather(
    files: Files, manifest: Manifest, sketch: Sketch, earlier: Earlier
) -> tuple[Delayed, list[Delayed]]:
    """The task that gives the `Material`, and the slow tasks on its way."""
    tables, layout = manifest.tables, manifest.features.layout
    duplicates = highlights.duplicates(files, tables["duplicates"])
    extremes = highlights.extremes(files, tables["items"], earlier.next_key)
    wanted = call(_wanted, files, tables["clusters"], layout, sketch.sample, duplicates, extremes)
    shared = share(layout)
    items = call(
        _joined,
        *(
            call(_describe, files, shared, segment, facts, wanted)
            for segment, facts in zip(manifest.segments, tables["items"], strict=True)
        ),
    )
    pictures = []
    if layout.kind == "image":
        count = min(ceil(manifest.counts.items / _SHARE_IMAGES), _MOST_SHARES)
        needed = call(_needed, files, items, earlier.thumbnails)
        pictures = [call(_thumbnails, shared, needed, number, count) for number in range(count)]
    graph = tables.get("neighbors", ())
    points = call(_with_graph, files, sketch.points, graph, manifest.counts.items)
    rejects = highlights.rejects(files, tables["rejects"])
    ended = call(_ended, files, earlier.clusters, tables["clusters"])
    whole = call(_material, earlier.next_key, points, items, duplicates, rejects, ended, *pictures)
    return whole, [points, *pictures]


def with_items(files: Files, manifest: Manifest, shown: Material, keys: Integers) -> Material:
    """Add a few items to a page's material, in this process."""
    layout, wanted = manifest.features.layout, Wanted(pa.array(keys), pa.array([], pa.string()))
    parts = [
        _describe(files, layout, segment, facts, wanted)
        for segment, facts in zip(manifest.segments, manifest.tables["items"], strict=True)
        if np.any((segment.keys[0] <= keys) & (keys <= segment.keys[1]))
    ]
    added, thumbnails = _joined(*parts), [shown.thumbnails]
    if layout.kind == "image":
        thumbnails.append(_thumbnails(layout, _needed(files, added, None), 0, 1))
    items = pa.concat_tables([shown.items, added.select(shown.items.column_names)])
    return replace(shown, items=items.sort_by("key"), thumbnails=pa.concat_tables(thumbnails))


def _wanted(
    files: Files, clusters: Sequence[StoredFile], layout: Layout, *keyed: pa.Table
) -> Wanted:
    columns = ["cluster", "size", "exemplars", "borderline"]
    listed = material.listed(pa.concat_tables(files.read_table(it, columns) for it in clusters))
    most = _MOST_IMAGE_MEMBERS if layout.kind == "image" else _MOST_MEMBERS
    each = int(np.clip(most // (2 * len(listed)), 1, material.MEMBERS))
    ids = [pc.list_flatten(pc.list_slice(listed[name], 0, each)) for name in columns[2:]]
    return Wanted(
        pa.array(np.concatenate([table["key"].to_numpy() for table in keyed])),
        pa.concat_arrays([it.combine_chunks().cast(pa.string()) for it in ids]),
    )


def _describe(
    files: Files, layout: Layout, segment: Segment, facts: StoredFile, wanted: Wanted
) -> pa.Table | None:
    rows = files.read_table(facts, _FACTS)
    chosen = pc.or_(pc.is_in(rows["key"], wanted.keys), pc.is_in(rows["id"], wanted.ids))
    if not len(rows := rows.filter(chosen)):
        return None
    only = ["hash", "content"] if layout.kind in ("text", "image") else None
    content = files.read_table(segment.content, only).filter(chosen)
    rows = rows.append_column("hash", content["hash"])
    if layout.kind == "image":
        return rows.append_column("content", content["content"])
    if layout.kind == "table":
        return rows.append_column("cells", _cells(content, material.shown_columns(layout)))
    texts = content["content"] if layout.kind == "text" else pa.array(previews(content, layout))
    return rows.append_column("text", _cut(texts, material.TEXT_LENGTH))


def _cells(content: pa.Table, names: Sequence[str]) -> pa.ListArray:
    columns = [
        _cut(as_text(content[f"input.{name}"].combine_chunks()), material.CELL_LENGTH)
        if f"input.{name}" in content.column_names
        else pa.nulls(len(content), pa.string())
        for name in names
    ]
    by_row = np.arange(len(names) * len(content)).reshape(len(names), -1).T.reshape(-1)
    offsets = pa.array(np.arange(len(content) + 1) * len(names), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.concat_arrays(columns).take(by_row))


def _cut(texts: pa.Array, length: int) -> pa.Array:
    """One character more than is shown tells the page that the text goes on."""
    return pc.utf8_slice_codeunits(texts, 0, length + 1).cast(pa.string())


def _joined(*parts: pa.Table | None) -> pa.Table:
    return pa.concat_tables(part for part in parts if part is not None)


def _needed(files: Files, items: pa.Table, last: StoredFile | None) -> pa.Table:
    """Each distinct image, with its thumbnail if the last run made one."""
    firsts = np.sort(np.unique(items["hash"].to_numpy(), return_index=True)[1])
    images = items.select(["hash", "content"]).take(firsts)
    made = files.read_table(last) if last else _THUMBNAILS.empty_table()
    at = pc.index_in(images["hash"], made["hash"].combine_chunks())
    return images.append_column("thumbnail", made["thumbnail"].take(at))


def _thumbnails(layout: Layout, needed: pa.Table, number: int, shares: int) -> pa.Table:
    limit, missing = allowance(len(needed)), needed["thumbnail"].is_null().to_numpy()
    old = needed.take(np.array_split(np.flatnonzero(~missing), shares)[number])
    new = needed.filter(missing)
    new = new.take(sources.share_out(new, shares)[number])
    made: list[bytes | None] = [refitted(data, limit) for data in old["thumbnail"].to_pylist()]
    with suppress(OutageError):  # The host of an old, appended image may be gone for good.
        for image in sources.load(new, layout):
            made.append(None if isinstance(image, sources.Unreadable) else thumbnail(image, limit))
    made += [None] * (len(old) + len(new) - len(made))
    hashes = pa.concat_tables([old, new])["hash"]
    return pa.table([hashes, pa.array(made, pa.binary())], schema=_THUMBNAILS).drop_null()


def _with_graph(
    files: Files, points: pa.Table, graph: Sequence[StoredFile], items: int
) -> pa.Table:
    """A map of all items shows the neighbours that the table lists, copies included."""
    if not graph or len(points) < items:
        return points
    names, parts = ["neighbor_keys", "distances"], []
    for file in graph:
        with files.parquet(file) as parquet:
            for batch in parquet.iter_batches(1024, columns=["key", *names], use_threads=False):
                nearest = {
                    name: pc.list_slice(batch[name], 0, material.NEIGHBORS) for name in names
                }
                parts.append(pa.table({"key": batch["key"], **nearest}))
    lists = pa.concat_tables(parts).sort_by("key")
    for name in names:
        points = points.drop_columns(name).append_column(name, lists[name])
    return points


def _ended(files: Files, before: Sequence[StoredFile], now: Sequence[StoredFile]) -> pa.Table:
    old, live = (
        pa.concat_tables(files.read_table(it, ["cluster", "name"]) for it in table or now)
        for table in (before, now)
    )
    gone = pc.invert(pc.is_in(old["cluster"], live["cluster"].combine_chunks()))
    return old.filter(gone).slice(0, material.CLUSTERS)


def _material(
    first_new_key: int,
    points: pa.Table,
    items: pa.Table,
    duplicates: pa.Table,
    rejects: pa.Table,
    ended: pa.Table,
    *pictures: pa.Table,
) -> Material:
    items = items.select([name for name in items.column_names if name != "content"])
    thumbnails = pa.concat_tables([_THUMBNAILS.empty_table(), *pictures]).sort_by("hash")
    items = items.sort_by("key")
    return Material(points, items, thumbnails, duplicates, rejects, ended, first_new_key)
