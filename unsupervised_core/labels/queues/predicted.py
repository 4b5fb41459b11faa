"""Find the rows of an export that are marked as predicted, but may have been typed over."""

from dataclasses import replace

import pyarrow as pa

from unsupervised_core.labels.queues.answers import ids_of
from unsupervised_core.labels.queues.reading import Reading
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.sql import query
from unsupervised_core.store.work import Work

_ROUNDING = 1e-8  # A spreadsheet saves about ten digits of a number.
_MADE = pa.schema({"id": pa.string(), "label": pa.string()})


def typed_over(files: Files, manifest: Manifest, work: Work, reading: Reading) -> pa.Table:
    """Line, id and label of each such row, and the `prediction` that the store has instead."""
    rows = reading.predictions
    rows = rows.drop_columns("id").append_column(
        "id", ids_of(files, manifest, replace(reading, answers=rows))
    )
    made = work.predictions.files if work.predictions and len(rows) else ()
    batches = (it for file in made for it in files.read_table(file, _MADE.names).to_batches())
    return query(
        """
        select line, id, rows.label, made.label as prediction
        from rows join made using (id)
        where rows.label not in (made.label, '''' || made.label) and not coalesce(
            abs(try_cast(replace(rows.label, ',', '.') as double) - try_cast(made.label as double))
                <= $rounding * abs(try_cast(made.label as double)), false)
        order by line
        """,
        {"rounding": _ROUNDING},
        rows=rows,
        made=pa.RecordBatchReader.from_batches(_MADE, (it.cast(_MADE) for it in batches)),
    )
