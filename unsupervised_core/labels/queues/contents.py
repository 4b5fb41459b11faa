"""Fetch what a person must see of the items in a queue."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

import dask
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.job import without_secrets
from unsupervised_core.labels.queues.keys import write_keys
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.records import INPUT
from unsupervised_core.sources.streams import OutageError
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import Integers, Layout, StoredFile

# A cell holds 32,767 UTF-16 units, and an emoji takes two.
TEXT_LENGTH = 16_000
COLUMNS = 200  # of a table
_SHARE_PICTURES = 50  # take about a second
_QUALITY = 80


@dataclass(frozen=True)
class Queue:
    """Items in the order in which to label them. The tables go row for row."""

    layout: Layout
    items: pa.Table  # id, key (as written), cluster, and perhaps suggestion and confidence
    shown: pa.Table  # the text, the cells or the picture's address, all as text
    images: pa.Table | None  # hash, content: as `sources.load` takes them


def fetch(files: Files, manifest: Manifest, rows: pa.Table) -> Queue:
    layout, keys = manifest.features.layout, rows["key"].to_numpy()
    tasks = [
        call(_of_segment, files, layout, segment, facts, mine)
        for segment, facts in zip(manifest.segments, manifest.tables["items"], strict=True)
        if len(mine := keys[(keys >= segment.keys[0]) & (keys <= segment.keys[1])])
        or segment is manifest.segments[0]  # An empty queue has columns too.
    ]
    found = sources.concat(dask.compute(*tasks))
    found = found.take(pc.index_in(rows["key"], found["key"].combine_chunks()))
    names = [name for name in found.column_names if name.startswith(INPUT)]
    return Queue(
        layout,
        rows.drop_columns("key").append_column("key", write_keys(files, found)),
        found.select(names).rename_columns([name.removeprefix(INPUT) for name in names]),
        found.select(["hash", "content"]) if layout.kind == "image" else None,
    )


def pictures(images: pa.Table, layout: Layout, side: int) -> list[bytes | None]:
    """A JPEG file of each image that can still be read, of at most `side` pixels each way."""
    shares = sources.share_out(images, ceil(len(images) / _SHARE_PICTURES))
    shared = share(layout)
    made = dask.compute(*(call(_shrunk, images.take(it), shared, side) for it in shares))
    by_row = {
        row: picture
        for rows, part in zip(shares, made, strict=True)
        for row, picture in zip(rows.tolist(), part, strict=False)
    }
    return [by_row.get(row) for row in range(len(images))]


def _shrunk(images: pa.Table, layout: Layout, side: int) -> list[bytes | None]:
    made: list[bytes | None] = []
    with suppress(OutageError):  # The host of an old, appended image may be gone for good.
        for image in sources.load(images, layout):
            if isinstance(image, sources.Unreadable):
                made.append(None)
                continue
            image.thumbnail((side, side))
            image.info.clear()  # A comment or EXIF may tell where a photo was taken.
            image.save(stream := io.BytesIO(), "JPEG", quality=_QUALITY)
            made.append(stream.getvalue())
    return made


def _of_segment(
    files: Files, layout: Layout, segment: Segment, facts: StoredFile, keys: Integers
) -> pa.Table:
    places = files.read_table(facts, ["key", "source", "row"])
    chosen = pc.is_in(places["key"], pa.array(keys, pa.int64()))
    with files.parquet(segment.content) as parquet:
        inputs = _shown_inputs(parquet.schema_arrow.names, layout)
    own = ["key", "id", "hash", *(["content"] if layout.kind in ("text", "image") else [])]
    rows = files.read_table(segment.content, [*own, *inputs]).filter(chosen)
    if layout.kind == "image":
        addresses = list(map(_address, rows["content"].to_pylist()))
        shown = {"image": pa.chunked_array([addresses], pa.string())}
    elif inputs:
        shown = {name.removeprefix(INPUT): rows[name] for name in inputs}
    elif layout.kind == "text":
        shown = {"text": rows["content"]}
    else:  # Bare vectors can only be looked up.
        shown = {name: places[name].filter(chosen) for name in ("source", "row")}
    table = rows.select(own if layout.kind == "image" else own[:3])
    for name, column in shown.items():
        table = table.append_column(INPUT + name, cut(column))
    return table


def _shown_inputs(stored: Sequence[str], layout: Layout) -> list[str]:
    """The columns that feed the features. Given vectors tell nothing, so the rest stands in."""
    used = [name for column in layout.columns if (name := INPUT + column.name) in stored]
    if layout.kind != "vector":
        return [] if layout.kind == "image" else used[:COLUMNS]
    unfit = (layout.id_column, *layout.excluded)
    hidden = {cells.name_key(name) for name in unfit if name}
    others = [
        name
        for name in stored
        if name.startswith(INPUT)
        and name not in used
        and cells.name_key(name.removeprefix(INPUT)) not in hidden
    ]
    return [*others, *used][:COLUMNS]


def _address(place: dict[str, str | None]) -> str:
    url = without_secrets(place["url"] or "")
    if place["position"] is None:
        return url
    return f"{url}: {place['member'] or 'row ' + str(place['position'])}"


def cut(column: pa.ChunkedArray) -> pa.Array:
    """A column as text that fits a cell."""
    texts = cells.as_text(column.combine_chunks())
    short = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, TEXT_LENGTH), "…", "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), TEXT_LENGTH), short, texts)
