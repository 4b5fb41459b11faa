"""Turn Label Studio's exports into plain tables.

JSON has a record for each task, with all its annotations. JSON_MIN and CSV have a row for each
annotation that was not skipped, and a column for each control. Predictions, skipped annotations
and those whose latest review rejected them give no label. A ground truth overrules the others.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.queues.label_studio import LABEL, NEW_LABEL
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import text_of
from unsupervised_core.sources.protocol import RowBatch

# What a flat export adds. Its `id` is the task's number, which may well be some item's id too.
_FLAT_COLUMNS = (
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
)
_REVIEW_FIELDS = ("reviews", "last_action")  # of an annotation, in Label Studio Enterprise
REJECTED = "row.rejected"  # a column of ours: whether a reviewer has rejected the annotation
_DATA = "data."
_VALUE_TYPES = (
    "choices",
    "text",
    "number",
    "rating",
    "taxonomy",
)  # of values that label a whole item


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
        if cells.name_key(name) not in (*_FLAT_COLUMNS, *_REVIEW_FIELDS):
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
