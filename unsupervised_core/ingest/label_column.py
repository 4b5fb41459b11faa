"""Read the labels in the input's label column."""

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns.cells import as_text, find_column, name_key
from unsupervised_core.sources.columns.labels import of_cells
from unsupervised_core.sources.records import INPUT

LABEL_SOURCE = "label_source"  # the column of an export that says "given" or "predicted"
# A folder in scratch: the id and label of each row that a later row without a label superseded.
INHERITED_LABELS = "inherited-labels"


def label_columns(column: str) -> list[str]:
    """The keys of the stored columns that `read_labels` needs."""
    return [name_key(INPUT + name) for name in (column, LABEL_SOURCE)]


def read_labels(rows: pa.Table, column: str, *, keep_na: bool = False) -> pa.Array:
    """Each row's label, or null. If the input is an export, its predictions are not labels."""
    found = find_column(rows, label_columns(column))
    cells, sources = (pa.nulls(len(rows)) if it is None else it for it in found)
    is_predicted = pc.equal(as_text(sources), "predicted").fill_null(False)
    labels = of_cells(cells)
    if keep_na:
        labels = pc.if_else(pc.equal(pc.utf8_trim_whitespace(as_text(cells)), "NA"), "NA", labels)
    return pc.if_else(is_predicted, None, labels).cast(pa.string())
