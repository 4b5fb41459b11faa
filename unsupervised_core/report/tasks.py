"""Gather the rows that a report shows from a run's tables and segments.

The shown items are the map's sample, the highlights, and a few members of each cluster. Those that
the last report has from unchanged segments are reused, and so are its thumbnails, by their hashes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import ceil
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.engine.tasks import call, grouped_tasks, share
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.projection import SHOWN_NEIGHBORS
from unsupervised_core.report import highlights, tables
from unsupervised_core.report.records import Page
from unsupervised_core.report.tables import THUMBNAILS, ReportTables
from unsupervised_core.report.thumbnails import byte_limit, shrink_to_fit, thumbnail
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import Integers, StoredFile

if TYPE_CHECKING:
    from unsupervised_core.projection.tasks import MapTasks

# Members of all clusters together. Each cluster still shows one typical and one borderline member.
_MAX_MEMBERS, _MAX_MEMBERS_WITH_THUMBNAILS = 10_000, 3_000
_IMAGES_PER_TASK, _MAX_IMAGE_TASKS = 100, 100


# A segment, and its file of `items`.
_Listed: TypeAlias = tuple[Segment, StoredFile]


class _Wanted(NamedTuple):
    """The items that have one of these keys or ids."""

    keys: pa.Array
    ids: pa.Array

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.or_(pc.is_in(rows["key"], self.keys), pc.is_in(rows["id"], self.ids))

    def without(self, rows: pa.Table) -> "_Wanted":
        pairs = zip(self, (rows[it].combine_chunks() for it in ("key", "id")), strict=True)
        return _Wanted(*(it.filter(pc.invert(pc.is_in(it, found))) for it, found in pairs))


def gather_tables(
    files: Files,
    manifest: Manifest,
    map_tasks: "MapTasks",
    first_new_key: int,
    last_clusters: Sequence[StoredFile] = (),
    last: Manifest | None = None,
) -> tuple[Delayed, list[Delayed]]:
    """Return the task that yields the `ReportTables`, and the slow tasks that it depends on."""
    stored, modality = manifest.tables, modality_of(manifest.features.layout)
    shared, page = share(modality), last.optional_section(Page) if last else None
    now, before = _listed(manifest), _reusable(manifest, last)
    kept = [it for it in now if it in before]
    changed = [it for it in now if it not in before]
    gone = [items for _, items in before.difference(kept)]
    # The last report has the strongest outliers of its run, which hold while none has gone.
    scored = [page.items, *(it for _, it in changed)] if page and kept and not gone else None
    extremes = highlights.outliers_and_novel(files, scored or stored["items"], first_new_key)
    duplicates = highlights.duplicates(files, stored["duplicates"])
    has_defects = manifest.section(Findings).defects
    defective = [highlights.defective(files, stored["items"])] if has_defects else []
    keys = call(_keys_of, map_tasks.sample, duplicates, extremes, *defective)
    wanted = call(_Wanted, keys, call(_member_ids, files, stored["clusters"], shared))

    def read(segments: Sequence[_Listed], wanted: Delayed) -> list[Delayed]:
        return grouped_tasks(call(partial, _read_items, files, shared, wanted), segments)

    parts = read(changed, wanted)
    if page and kept:
        found = call(_concatenate, call(_reused_items, files, page.items, gone, wanted), *parts)
        parts = [call(lambda it: [it], found), *read(kept, call(_Wanted.without, wanted, found))]
    items = call(_concatenate, *parts)
    thumbnails = []
    if modality.is_visual:
        count = min(ceil(manifest.counts.items / _IMAGES_PER_TASK), _MAX_IMAGE_TASKS)
        images = call(_distinct_images, files, items, page.thumbnails if page else None)
        thumbnails = [call(_thumbnails, shared, images, number, count) for number in range(count)]
    graph = stored.get("neighbors", ())
    points = call(_with_true_neighbors, files, map_tasks.points, graph, manifest.counts.items)
    whole = call(
        ReportTables,
        points,
        call(_without_content, items),
        call(_sorted_thumbnails, *thumbnails),
        duplicates,
        highlights.rejects(files, stored["rejects"]),
        call(_ended_clusters, files, last_clusters or stored["clusters"], stored["clusters"]),
        first_new_key,
    )
    return whole, [points, *thumbnails]


def gather_locally(files: Files, manifest: Manifest) -> ReportTables:
    """Do in this process what a run with --no-report left out, and leave the store as it is."""
    from unsupervised_core.projection.tasks import MapSpec, plan_map  # It imports Numba.

    job, counts = manifest.job, manifest.counts
    spec = MapSpec(files, manifest.features, counts.clusters, job["map_dims"], job["seed"])
    map_tasks = plan_map(spec, manifest.segments, manifest.tables["items"])
    task, _ = gather_tables(files, manifest, map_tasks, tables.find_first_new_key(files, manifest))
    gathered: ReportTables = task.compute(scheduler="threads")
    return gathered


def with_items(
    files: Files, manifest: Manifest, shown: ReportTables, keys: Integers
) -> ReportTables:
    """Add a few items to a report's tables, in this process."""
    modality = modality_of(manifest.features.layout)
    wanted = _Wanted(pa.array(keys), pa.array([], pa.string()))
    parts = [_read_items(files, modality, wanted, it) for it in _listed(manifest)]
    if not any(parts):  # Stale predictions may name items that have left.
        return shown
    added, thumbnails = _concatenate(parts), [shown.thumbnails]
    if modality.is_visual:
        thumbnails.append(_thumbnails(modality, _distinct_images(files, added, None), 0, 1))
    items = added.select(shown.items.column_names)
    items = pa.concat_tables([shown.items, items]) if len(shown.items) else items
    return replace(shown, items=items.sort_by("key"), thumbnails=pa.concat_tables(thumbnails))


def _listed(manifest: Manifest) -> list[_Listed]:
    return list(zip(manifest.segments, manifest.tables["items"], strict=True))


def _reusable(manifest: Manifest, last: Manifest | None) -> set[_Listed]:
    """The last run's segments, if its report shows their items as this one would."""
    layout = manifest.features.layout
    # A report does not keep the addresses from which missing thumbnails are made.
    if not (last and last.optional_section(Page)) or modality_of(layout).is_visual:
        return set()
    old = last.features.layout
    return set(_listed(last)) if (old, old.excluded) == (layout, layout.excluded) else set()


def _reused_items(
    files: Files, last: StoredFile, gone: Sequence[StoredFile], wanted: _Wanted
) -> list[pa.Table]:
    """The wanted items of the last report, but not those from files of `items` that are gone."""
    rows = files.read_table(last)
    for file in gone:
        keys = files.read_table(file, ["key"])["key"].to_numpy()
        rows = rows.filter(pa.array(~np.isin(rows["key"].to_numpy(), keys)))
    return [rows.filter(wanted.mask(rows))]


def _keys_of(*parts: pa.Table) -> pa.Array:
    return pa.array(np.concatenate([part["key"].to_numpy() for part in parts]))


def _member_ids(files: Files, clusters: Sequence[StoredFile], modality: Modality) -> pa.Array:
    """The ids of the first typical and borderline members of each listed cluster."""
    names = ["cluster", "size", "exemplars", "borderline"]
    listed = tables.largest_clusters(
        pa.concat_tables(files.read_table(it, names) for it in clusters)
    )
    total = _MAX_MEMBERS_WITH_THUMBNAILS if modality.is_visual else _MAX_MEMBERS
    each = int(np.clip(total // (2 * len(listed)), 1, tables.MAX_MEMBERS))
    ids = [pc.list_flatten(pc.list_slice(listed[name], 0, each)) for name in names[2:]]
    return pa.concat_arrays([it.combine_chunks().cast(pa.string()) for it in ids])


def _read_items(
    files: Files, modality: Modality, wanted: _Wanted, listed: _Listed
) -> pa.Table | None:
    """A segment's wanted items, with an image's `content`, `cells` or `text`."""
    (segment, items), keys = listed, wanted.keys.to_numpy()
    if not (len(wanted.ids) or np.any((segment.keys[0] <= keys) & (keys <= segment.keys[1]))):
        return None
    with files.parquet(items) as parquet:
        optional = {"defects"}.intersection(parquet.schema_arrow.names)
    rows = files.read_table(items, [*tables.ITEM_COLUMNS, *optional])
    is_shown = wanted.mask(rows)
    if not len(rows := rows.filter(is_shown)):
        return None
    needed = ["content"]
    if not modality.is_visual:
        with files.parquet(segment.content) as parquet:
            needed = modality.preview_columns(parquet.schema_arrow.names)
    content = files.read_table(segment.content, [*dict.fromkeys(["hash", *needed])]).filter(
        is_shown
    )
    rows = rows.append_column("hash", content["hash"])
    if modality.is_visual:
        return rows.append_column("content", content["content"])
    if names := modality.report_columns():
        return rows.append_column("cells", tables.row_cells(content, names))
    return rows.append_column("text", tables.cut(modality.full_texts(content), tables.TEXT_LENGTH))


def _concatenate(*parts: list[pa.Table | None]) -> pa.Table:
    return pa.concat_tables(part for part in chain(*parts) if part is not None)


def _without_content(items: pa.Table) -> pa.Table:
    return items.select([name for name in items.column_names if name != "content"]).sort_by("key")


def _distinct_images(files: Files, items: pa.Table, last: StoredFile | None) -> pa.Table:
    """The `hash` and `content` of each distinct image, and any `thumbnail` of the last run."""
    firsts = np.sort(np.unique(items["hash"].to_numpy(), return_index=True)[1])
    images = items.select(["hash", "content"]).take(firsts)
    known = files.read_table(last) if last else THUMBNAILS.empty_table()
    at = pc.index_in(images["hash"], known["hash"].combine_chunks())
    return images.append_column("thumbnail", known["thumbnail"].take(at))


def _thumbnails(modality: Modality, images: pa.Table, number: int, tasks: int) -> pa.Table:
    """One task's part of the thumbnails. An image that cannot be read gets none."""
    limit, is_missing = byte_limit(len(images)), images["thumbnail"].is_null().to_numpy()
    old = images.take(np.array_split(np.flatnonzero(~is_missing), tasks)[number])
    new = images.filter(is_missing)
    new = new.take(modality.divide(new, tasks)[number])
    made: list[bytes | None] = [shrink_to_fit(it, limit) for it in old["thumbnail"].to_pylist()]
    made += modality.thumbnails(new, partial(thumbnail, limit=limit))
    hashes = pa.concat_tables([old, new])["hash"]
    return pa.table([hashes, pa.array(made, pa.binary())], schema=THUMBNAILS).drop_null()


def _sorted_thumbnails(*parts: pa.Table) -> pa.Table:
    return pa.concat_tables([THUMBNAILS.empty_table(), *parts]).sort_by("hash")


def _with_true_neighbors(
    files: Files, points: pa.Table, graph: Sequence[StoredFile], items: int
) -> pa.Table:
    """A map of all items shows the lists of the table `neighbors`, which include copies."""
    if not graph or len(points) < items:
        return points
    names, parts = ["neighbor_keys", "distances"], []
    for file in graph:
        with files.parquet(file) as parquet:
            for batch in parquet.iter_batches(1024, columns=["key", *names], use_threads=False):
                nearest = {name: pc.list_slice(batch[name], 0, SHOWN_NEIGHBORS) for name in names}
                parts.append(pa.table({"key": batch["key"], **nearest}))
    lists = pa.concat_tables(parts).sort_by("key")
    for name in names:
        points = points.drop_columns(name).append_column(name, lists[name])
    return points


def _ended_clusters(files: Files, *last_and_current: Sequence[StoredFile]) -> pa.Table:
    last, current = (
        pa.concat_tables(files.read_table(it, ["cluster", "name"]) for it in table)
        for table in last_and_current
    )
    has_ended = pc.invert(pc.is_in(last["cluster"], current["cluster"].combine_chunks()))
    return last.filter(has_ended).slice(0, tables.MAX_CLUSTERS)
