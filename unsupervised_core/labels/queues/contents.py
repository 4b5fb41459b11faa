"""Fetch what a person must see of the items in a queue. The modality says what that is."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.labels.current import (
    CurrentLabels,
    keys_within,
    stored_labels,
)
from unsupervised_core.labels.queues.keys import format_keys
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.sources.columns.cells import as_text
from unsupervised_core.sources.records import INPUT, concat
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Integers, StoredFile

MAX_TEXT_LENGTH = 16_000  # A cell holds 32,767 UTF-16 units, and an emoji takes two.
_MAX_COLUMNS = 200
_TASK_THUMBNAILS = 50  # take about a second
_JPEG_QUALITY = 80
_MAX_CHOICES = 2000  # the commonest; nobody finds a label in a longer list
_DIGITS = {"suggestion": 6, "confidence": 3}


@dataclass(frozen=True)
class Queue:
    """Items in the order in which to label them. The tables go row for row."""

    modality: Modality
    items: pa.Table  # id, cluster, the queue's key, and perhaps suggestion and confidence
    shown: pa.Table  # the text, the cells or the image's address, all as text
    images: pa.Table  # hash and content; no columns unless the modality is visual
    is_quantity: bool
    choices: Sequence[str]  # the labels to offer

    @property
    def display(self) -> str:
        """Whether an item is shown as an "image", as a "row" of cells or as a "text"."""
        return "image" if self.modality.is_visual else "row" if self.modality.is_record else "text"

    def thumbnails(self, rows: Sequence[int], side: int) -> list[bytes | None]:
        """A JPEG file of each row's image, of at most `side` pixels; None if it cannot be read."""
        modality, images = self.modality, self.images.take(pa.array(rows, pa.int64()))
        parts = modality.divide(images, ceil(len(rows) / _TASK_THUMBNAILS)) if rows else []
        shared, encode = share(modality), partial(_jpeg, side)
        tasks = [call(type(modality).thumbnails, shared, images.take(it), encode) for it in parts]
        made: dict[int, bytes | None] = {}
        for part, files in zip(parts, Executor().compute(tasks), strict=True):
            made |= dict(zip(part.tolist(), files, strict=True))
        return [made[at] for at in range(len(rows))]


def fetch_queue(
    files: Files, manifest: Manifest, work: Work, rows: pa.Table, classes: Sequence[str]
) -> Queue:
    modality, keys = modality_of(manifest.features.layout), rows["key"].to_numpy()
    tasks = [
        call(_read_segment, files, modality, segment.content, items, own)
        for segment, items in zip(manifest.segments, manifest.tables["items"], strict=True)
        if len(own := keys_within(segment, keys))
        or segment is manifest.segments[0]  # An empty queue has columns too.
    ]
    found = concat(Executor().compute(tasks))
    found = found.take(pc.index_in(rows["key"], found["key"].combine_chunks()))
    names = [name for name in found.column_names if name.startswith(INPUT)]
    shown = found.select(names).rename_columns([name.removeprefix(INPUT) for name in names])
    images = found.select(["hash", "content"] if modality.is_visual else [])
    items = _rounded(rows.drop_columns("key").append_column("key", format_keys(files, found)))
    if "suggestion" in items.column_names:  # They show what the picking took the labels for.
        is_quantity = not classes and pa.types.is_floating(items["suggestion"].type)
    else:
        is_quantity = not classes and CurrentLabels.of(files, work).task == "quantities"
    classes = (*classes, *(work.predictions.request.classes if work.predictions else ()))
    choices = [] if is_quantity else _choices(stored_labels(files, work.labels), classes, items)
    return Queue(modality, items, shown, images, is_quantity, choices)


def truncated(column: pa.ChunkedArray) -> pa.Array:
    """A column as text that fits a spreadsheet's cell."""
    texts = as_text(column.combine_chunks())
    short = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, MAX_TEXT_LENGTH), "…", "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), MAX_TEXT_LENGTH), short, texts)


def _jpeg(side: int, image: Any) -> bytes:
    image.thumbnail((side, side))
    image.info.clear()  # A comment or EXIF may tell where a photo was taken.
    image.save(stream := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return stream.getvalue()


def _read_segment(
    files: Files, modality: Modality, content: StoredFile, items: StoredFile, keys: Integers
) -> pa.Table:
    origins = files.read_table(items, ["key", "source", "row"])
    chosen = pc.is_in(origins["key"], pa.array(keys, pa.int64()))
    inputs = modality.labelling_columns(files.schema(content).names)[:_MAX_COLUMNS]
    own = ["key", "id", "hash", *([] if modality.is_record else ["content"])]
    rows = files.read_table(content, [*own, *inputs]).filter(chosen)
    if inputs:
        shown = rows.select(inputs)
    elif modality.is_record:  # A bare vector can only be looked up.
        shown = origins.filter(chosen).select(["source", "row"])
    else:
        shown = pa.table({modality.noun: modality.full_texts(rows)})
    table = rows.select(own if modality.is_visual else own[:3])
    for name, column in zip(shown.column_names, shown.columns, strict=True):
        table = table.append_column(INPUT + name.removeprefix(INPUT), truncated(column))
    return table


def _choices(known: Counter[str], classes: Sequence[str], items: pa.Table) -> list[str]:
    labels = sorted(known, key=lambda label: (-known[label], label))[:_MAX_CHOICES]
    if "suggestion" in items.column_names:
        labels += pc.unique(items["suggestion"]).drop_null().cast(pa.string()).to_pylist()
    labels += filter(None, map(str.strip, classes))
    fitting = {label for label in labels if len(label) <= MAX_TEXT_LENGTH}
    return sorted(fitting, key=lambda label: (label.casefold(), label))


def _rounded(items: pa.Table) -> pa.Table:
    """Shorten the numbers to what people read, and leave out a column that is all null."""
    for name, digits in _DIGITS.items():
        if name not in items.column_names:
            continue
        column, items = items[name], items.drop_columns(name)
        if pa.types.is_floating(column.type):
            values = column.to_pylist()
            short = [None if it is None or it != it else float(f"{it:.{digits}g}") for it in values]
            column = pa.array(short, pa.float64())
        if column.null_count < len(column):
            items = items.append_column(name, column)
    return items
