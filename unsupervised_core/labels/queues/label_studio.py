"""Write a queue as Label Studio tasks with a labelling config, and read its exports as tables.

The person gets a choice among the classes with a field for a new one, a number field for
quantities, or a text field while there are no labels. Suggestions are Label Studio's predictions.
An image is linked where a browser can show it from where it lies, and otherwise embedded.

A JSON export has a record for each task, with all its annotations. JSON_MIN and CSV are flat: a row
for each annotation, and a column for each control. Predictions, skipped annotations and those whose
latest review rejected them give no label. A ground truth overrules the other annotations.
"""

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.labels.queues.contents import Queue
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import text_of
from unsupervised_core.sources.protocol import RowBatch
from unsupervised_core.sources.streams import is_local
from unsupervised_core.urls import without_secrets

LABEL, NEW_LABEL = "label", "new_label"  # the names of the controls
ITEM_ID = "item_id"  # A flat export puts the task's own number in `id`.
_PICTURE_SIDE = 512
_MAX_INLINE_CHOICES = 12  # More choices go into a drop-down with a search.
_BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".avif")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CHECKSUM = re.compile(r"  <!-- Written by unsupervised label pick \(([0-9a-f]{8})\)\. -->\n")
# What a flat export adds. Its `id` is the task's number, which may well be some item's id too.
_FLAT = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_REVIEW_FIELDS = ("reviews", "last_action")  # of an annotation, in Label Studio Enterprise
REJECTED = "row.rejected"  # a column of ours: whether a reviewer has rejected the annotation
_DATA = "data."
_VALUE_TYPES = ("choices", "text", "number", "rating", "taxonomy")  # that label a whole item


def labelling_config(queue: Queue) -> str:
    offered = _offered(queue)
    view, add = ElementTree.Element("View"), ElementTree.SubElement
    tag = {"text": "Text", "image": "Image", "row": "Table"}[queue.display]
    size = {"maxWidth": "640px"} if queue.display == "image" else {}
    add(view, tag, {"name": queue.display, "value": f"${queue.display}", **size})
    about = {"name": LABEL, "toName": queue.display}
    typed = about | {"rows": "1", "maxSubmissions": "1", "editable": "true"}
    if queue.is_quantity:
        add(view, "Number", about, step="any")
    elif not offered:
        add(view, "TextArea", typed, placeholder="The label")
    else:
        layout = "inline" if len(offered) <= _MAX_INLINE_CHOICES else "select"
        choices = add(view, "Choices", about, choice="single", layout=layout)
        for label in offered:
            # In a value, $x is the task's field x, unless an invisible character parts the two.
            # An alias is what the annotation gets.
            shown = label.replace("$", "\N{WORD JOINER}$\N{WORD JOINER}")
            add(choices, "Choice", {"value": shown} | ({"alias": label} if shown != label else {}))
        add(view, "TextArea", typed | {"name": NEW_LABEL}, placeholder="Or a new label")
    ElementTree.indent(view)
    xml = ElementTree.tostring(view, encoding="unicode") + "\n"
    checksum = f"  <!-- Written by unsupervised label pick ({crc32(xml.encode()):08x}). -->\n"
    return xml.replace("<View>\n", f"<View>\n{checksum}", 1)


def _offered(queue: Queue) -> list[str]:
    return [choice for choice in queue.choices if not _NOT_XML.search(choice)]


def is_unedited(path: Path) -> bool:
    """Whether a file is a labelling config as `labelling_config` wrote it."""
    checksum = _CHECKSUM.search(xml := path.read_text("utf-8", "replace") if path.is_file() else "")
    return bool(checksum and int(checksum[1], 16) == crc32(xml.replace(checksum[0], "").encode()))


def write_tasks(queue: Queue, inputs: Sequence[str], path: Path) -> list[str]:
    """Write the tasks. Return what else a person must know to see them."""
    contents, notes = _task_contents(queue, inputs)
    max_bytes = SIZES.label_studio_bytes
    with path.open("wb") as stream:
        stream.write(b"[")
        for count, task in enumerate(_tasks(queue, contents)):
            line = json.dumps(task, ensure_ascii=False).encode()
            stream.write((b",\n" if count else b"\n") + line)
            if stream.tell() + len("\n]\n") > max_bytes:
                raise InputError(
                    f"Label Studio imports files of up to {max_bytes // 10**6} MB, which holds "
                    f"{count:,} of these tasks. Lower --budget to that."
                )
        stream.write(b"\n]\n")
    return notes


def _tasks(queue: Queue, contents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    choices = frozenset(_offered(queue))
    for item, content in zip(queue.items.to_pylist(), contents, strict=True):
        data = {queue.display: content, "id": item["id"], ITEM_ID: item["id"], "key": item["key"]}
        task: dict[str, Any] = {"data": data | {"cluster": item["cluster"]}}
        if (suggestion := item.get("suggestion")) is not None and queue.is_quantity:
            task["predictions"] = [_prediction(queue, "number", float(suggestion), None)]
        elif suggestion in choices:
            score = item.get("confidence")
            task["predictions"] = [_prediction(queue, "choices", [suggestion], score)]
        yield task


def _prediction(queue: Queue, kind: str, value: Any, score: float | None) -> dict[str, Any]:
    result = {"from_name": LABEL, "to_name": queue.display, "type": kind, "value": {kind: value}}
    scored = {} if score is None else {"score": score}
    return {"model_version": "unsupervised", **scored, "result": [result]}


def _task_contents(queue: Queue, inputs: Sequence[str]) -> tuple[Sequence[Any], list[str]]:
    if queue.display == "image":
        return _image_urls(queue, inputs)
    rows = queue.shown.to_pylist()
    if queue.display == "text":
        return ["\n\n".join(filter(None, row.values())) for row in rows], []
    return [{name: cell or "" for name, cell in row.items()} for row in rows], []


def _image_urls(queue: Queue, inputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each image's URL, and notes on what Label Studio needs in order to show them."""
    addresses = enumerate(queue.modality.file_urls(queue.images))
    urls = {row: url for row, url in addresses if url and _can_link(url)}
    local = {row: url for row, url in urls.items() if is_local(url)}
    notes = []
    if local:
        folder = _common_folder(list(local.values()), inputs)
        for row, url in local.items():
            below = Path(url).relative_to(folder.parent).as_posix()
            urls[row] = f"/data/local-files/?d={quote(below)}"
        notes.append(
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={folder.parent}, and add {folder} to the "
            "project as a source storage of local files, without a sync."
        )
    if any(url.startswith(("s3://", "gs://")) for url in urls.values()):
        notes.append("Add the pictures' bucket to the project as a source storage, without a sync.")
    rest = [row for row in range(len(queue.images)) if row not in urls]
    made = queue.thumbnails(rest, _PICTURE_SIDE)
    for row, picture in zip(rest, made, strict=True):
        urls[row] = "data:image/jpeg;base64," + base64.b64encode(picture or b"").decode()
    if absent := made.count(None):
        notes.append(f"{absent:,} of the pictures can no longer be read.")
    return [urls[row] for row in range(len(queue.images))], notes


def _can_link(url: str) -> bool:
    is_reachable = "://" not in url or url.startswith(("s3://", "gs://", "http://", "https://"))
    return is_reachable and url.lower().endswith(_BROWSER_SUFFIXES) and url == without_secrets(url)


def _common_folder(paths: Sequence[str], inputs: Sequence[str]) -> Path:
    """The folder of the pictures. The inputs count too, so that each round names the same one."""
    folders = [Path(it).parent for it in paths]
    for given in (Path(it) for it in inputs if is_local(it)):
        folders.append(next(it for it in (given, *given.parents) if it.is_dir()))
    return Path(os.path.commonpath(folders))


def is_export(table: pa.Table) -> bool:
    return _is_flat(table) or _holds_tasks(table)


def as_table(rows: RowBatch) -> RowBatch:
    """A row for each annotation, with the task's data and a column for each control."""
    rows = replace(rows, table=_of_flat(rows.table)) if _is_flat(rows.table) else _of_tasks(rows)
    chosen, typed = cells.find_column(rows.table, [LABEL, NEW_LABEL])
    if typed is None:
        return rows
    # A suggestion stays ticked unless the person thinks of it, so what they typed comes first.
    typed = cells.as_text(typed)
    chosen = pa.nulls(len(typed), pa.string()) if chosen is None else cells.as_text(chosen)
    is_typed = pc.not_equal(pc.utf8_trim_whitespace(typed), "").fill_null(False)
    others = [n for n in rows.table.column_names if cells.name_key(n) not in (LABEL, NEW_LABEL)]
    table = rows.table.select(others).append_column(LABEL, pc.if_else(is_typed, typed, chosen))
    return replace(rows, table=table)


def labels_in(cell: str) -> list[str]:
    """The labels in a cell that may be JSON: a list of labels, or the values of a control."""
    match value := _decoded(cell):
        case list() if all(isinstance(it, str) for it in value):
            return list(map(cells.valid_text, value))
        case list() if all(isinstance(it, dict) for it in value):
            return [label for it in value for label in _of_value(it)]
        case dict() if value.keys() & _VALUE_TYPES:
            return _of_value(value)
    return [cell]


def _is_flat(table: pa.Table) -> bool:
    return {"annotator", "annotation_id"} <= set(map(cells.name_key, table.column_names))


def _holds_tasks(table: pa.Table) -> bool:
    names = table.column_names
    has_data = any(name.startswith(_DATA) for name in names)
    return f"{_DATA}key" in names or (has_data and "annotations" in names)


def _of_flat(table: pa.Table) -> pa.Table:
    """Several choices are an object, whose field the JSON reader has made a column of its own."""
    columns: dict[str, pa.Array] = {}
    for name in table.column_names:
        if cells.name_key(name) not in (*_FLAT, *_REVIEW_FIELDS):
            control = name.removesuffix(".choices")
            column = table[name].combine_chunks()
            if control in columns:
                column = pc.coalesce(cells.as_text(columns[control]), cells.as_text(column))
            columns[control] = column
    reviews, actions = (
        [None] * len(table) if it is None else cells.as_text(it).to_pylist()
        for it in cells.find_column(table, _REVIEW_FIELDS)
    )
    rejected = map(_is_rejected, (_decoded(it or "") for it in reviews), actions)
    return pa.table(columns | {REJECTED: pa.array(rejected, pa.bool_())})


def _of_tasks(rows: RowBatch) -> RowBatch:
    (written,) = cells.find_column(rows.table, ["annotations"])
    texts = [None] * len(rows.table) if written is None else cells.as_text(written).to_pylist()
    # A task that nobody has answered still has its row.
    answers = [(at, it) for at, text in enumerate(texts) for it in list(_annotations(text)) or [{}]]
    task_rows = [at for at, _ in answers]
    tasks = rows.table.take(pa.array(task_rows, pa.int64()))
    columns = {n.removeprefix(_DATA): tasks[n] for n in tasks.column_names if n.startswith(_DATA)}
    # A field of the data is nobody's answer, even if it has the name of one.
    columns = {name: it for name, it in columns.items() if cells.name_key(name) != LABEL}
    for control in dict.fromkeys(name for _, answer in answers for name in answer or ()):
        labels = (answer and answer.get(control) for _, answer in answers)
        columns[control] = pa.array([json.dumps(it) if it else None for it in labels], pa.string())
    columns[REJECTED] = pa.array([answer is None for _, answer in answers], pa.bool_())
    return replace(rows, table=pa.table(columns), numbers=rows.numbers[task_rows])


def _annotations(annotations: str | None) -> Iterator[dict[str, list[str]] | None]:
    """The labels of each annotation that counts, by control, and None for each rejected one."""
    made = [it for it in _objects(_decoded(annotations or "")) if not it.get("was_cancelled")]
    given = [it for it in made if not _is_rejected(it.get("reviews"), it.get("last_action"))]
    yield from [None] * (len(made) - len(given))
    for annotation in [it for it in given if it.get("ground_truth")] or given:
        answer: dict[str, list[str]] = {}
        for result in _objects(annotation.get("result")):
            if labels := _of_value(result.get("value")):
                answer.setdefault(cells.valid_text(str(result.get("from_name"))), []).extend(labels)
        yield answer


def _is_rejected(reviews: Any, last_action: Any) -> bool:
    """The latest review counts. They may be listed in any order."""
    verdicts = [it for it in _objects(reviews) if it.get("accepted") is not None]
    if not verdicts:
        return bool(last_action == "rejected")
    verdicts.sort(key=lambda it: (str(it.get("created_at") or ""), str(it.get("id")).zfill(20)))
    return not verdicts[-1]["accepted"]


def _of_value(value: Any) -> list[str]:
    if not isinstance(value, dict) or "start" in value:  # which marks a stretch of a text
        return []
    chosen = next((value[kind] for kind in _VALUE_TYPES if kind in value), None)
    paths = (it if isinstance(it, list) else [it] for it in _as_list(chosen))  # of a taxonomy
    labels = ("/".join(text_of(step) or "" for step in path) for path in paths)
    return [label for label in labels if label.strip()]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _objects(value: Any) -> list[dict[str, Any]]:
    return [it for it in _as_list(value) if isinstance(it, dict)]


def _decoded(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None
