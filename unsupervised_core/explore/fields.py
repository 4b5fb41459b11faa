"""The columns that the page filters and colours by: the store's findings, and the input's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.errors import InputError
from unsupervised_core.explore.snapshot import Snapshot
from unsupervised_core.sources.columns import cells, dates, numbers
from unsupervised_core.sources.records import INPUT
from unsupervised_core.trends.records import Trends
from unsupervised_core.trends.tables import DAY
from unsupervised_core.types import Column

# Numbers are floats, and so are times: days since 1970, in UTC. The others are strings.
DataType = Literal["category", "number", "time", "text"]


@dataclass(frozen=True)
class Field:
    name: str  # An input column's starts with `input.`.
    dtype: DataType
    read: Callable[[int], pa.Array]  # a segment's values


def fields_of(snapshot: Snapshot) -> dict[str, Field]:
    return {it.name: it for it in (*_findings(snapshot), *_inputs(snapshot))}


def field_of(snapshot: Snapshot, name: str) -> Field:
    if (field := fields_of(snapshot).get(name)) is None:
        raise InputError(f"The items have no column {cells.quoted(name)} to filter or colour by.")
    return field


def input_names(snapshot: Snapshot) -> list[str]:
    """The stored input columns, without the id, the labels and those that a job has excluded."""
    layout = snapshot.layout
    hidden = [layout.id_column, layout.label_column, *layout.excluded]

    def read() -> pa.Array:
        stored = (it for segment in snapshot.segments for it in snapshot.content_names(segment))
        names = {cells.name_key(it): it for it in stored if it.startswith(INPUT)}
        left_out = cells.name_keys(INPUT + it for it in hidden if it)
        return pa.array([it for key, it in names.items() if key not in left_out], pa.string())

    return list(snapshot.run.get("input names", read).to_pylist())


def _findings(snapshot: Snapshot) -> Iterator[Field]:
    work, items, labels = snapshot.work, snapshot.items, snapshot.labels

    def flag(name: str, read: Callable[[int], Any], yes: str, no: str) -> Field:
        return Field(name, "category", lambda it: pc.if_else(read(it), yes, no))

    def origins(segment: int) -> pa.Array:
        rows = labels(segment)
        cases = pc.make_struct(rows["is_given"], rows["label"].is_valid())
        return pc.case_when(cases, "given", "predicted", "no label")

    def defects(segment: int) -> pa.Array:
        listed = pc.binary_join(items(segment)["defects"], ", ")
        return pc.if_else(pc.equal(listed, ""), "no defect", listed)

    if snapshot.run.tables.first_new_key:
        yield flag("Newness", snapshot.is_new, "new in this run", "from earlier runs")
    if not snapshot.layout.time_column and len(snapshot.manifest.section(Trends).nights) > 1:
        yield Field("Day of arrival", "time", partial(_arrivals, snapshot))
    if work.has_labels:
        dtype: DataType = "number" if snapshot.current_labels.task == "quantities" else "category"
        yield Field("Label", dtype, lambda it: labels(it)["label"])
        yield Field("Label source", "category", origins)
    if work.predictions and work.predictions.task == "classes":
        yield Field("Confidence", "number", lambda it: labels(it)["confidence"])
    if work.splits:
        yield Field("Split", "category", lambda it: labels(it)["split"])
    if snapshot.manifest.section(Findings).defects:
        yield Field("Defects", "category", defects)
    if "neighbors" in snapshot.manifest.tables:
        yield Field("Outlier score", "number", lambda it: items(it)["outlier_score"])
    yield flag("Duplicates", lambda it: items(it)["keep"], "kept", "a copy")
    yield flag("Training tables", snapshot.is_left_out, "left out", "included")


def _arrivals(snapshot: Snapshot, segment: int) -> pa.Array:
    first_keys, starts = zip(*snapshot.manifest.section(Trends).nights, strict=True)
    days = [np.nan, *(pa.scalar(it).value // DAY for it in starts)]
    return pa.array(np.take(days, np.searchsorted(first_keys, snapshot.keys(segment), "right")))


def _inputs(snapshot: Snapshot) -> Iterator[Field]:
    layout = snapshot.layout
    parsed = {cells.name_key(INPUT + it.name): it for it in (*layout.columns, *layout.profiled)}
    if time := layout.time_column:
        parsed[cells.name_key(INPUT + time.name)] = time

    def read(name: str, dtype: DataType, column: Column, segment: int) -> pa.Array:
        def parse() -> pa.Array:
            array = snapshot.content(segment, name)
            if dtype == "time":
                return pa.array(dates.parse_days(array, column), from_pandas=True)
            if dtype == "number":
                return pa.array(numbers.parse(array, column).values, from_pandas=True)
            return cells.as_text(array)

        return snapshot.run.get(("field", segment, name), parse)

    dtypes: dict[str, DataType] = {"date": "time", "number": "number", "category": "category"}
    for name in input_names(snapshot):
        column = parsed.get(cells.name_key(name), Column(name, "text"))
        dtype = "time" if column is time else dtypes.get(column.role, "text")
        yield Field(name, dtype, partial(read, name, dtype, column))
