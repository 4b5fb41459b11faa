"""Read the labels in the input's label column."""

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.queues.columns import MARK
from unsupervised_core.sources.columns.cells import as_text, find_column, name_key
from unsupervised_core.sources.columns.labels import of_cells
from unsupervised_core.sources.records import INPUT

# A folder in scratch: the id and label of each row that gave way to a later, unlabelled one.
BEQUEATHED = "bequeathed"


def columns_for(column: str) -> list[str]:
    """The keys of the stored columns that `labels_in` reads."""
    return [name_key(INPUT + name) for name in (column, MARK)]


def labels_in(rows: pa.Table, column: str, *, keep_na: bool = False) -> pa.Array:
    """Each row's label, or null. The input may be an export, whose predictions are nobody's."""
    found = find_column(rows, columns_for(column))
    cells, marks = (pa.nulls(len(rows)) if it is None else it for it in found)
    is_predicted = pc.equal(as_text(marks), "predicted").fill_null(False)
    labels = of_cells(cells)
    if keep_na:
        labels = pc.if_else(pc.equal(pc.utf8_trim_whitespace(as_text(cells)), "NA"), "NA", labels)
    return pc.if_else(is_predicted, None, labels).cast(pa.string())
