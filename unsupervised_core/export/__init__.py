"""Export one of a store's tables as a single Parquet, CSV, JSON Lines or Excel file.

Rows are streamed, so memory does not grow with the store, and no Dask is needed.

    command        Chooses what to export, and writes the file. Start here.
    training       The training table: each item's split, label and input.
    image_folder   Writes that table's images into a folder for each split and class.
    expression     Evaluates the SQL of `--where` in a sandbox.
    items          The columns that such an expression can refer to.
    join           Adds the items' columns to a table that is in another order than they.
"""

from dataclasses import dataclass

from unsupervised_core.types import Integers

BATCH_ROWS = 8192  # that are written at once


@dataclass(frozen=True)
class ExportRequest:
    """The arguments of `Results.export`."""

    table: str
    with_input: bool = False
    where: str | None = None
    min_confidence: float | None = None
    keep_duplicates: bool = False
    layout: str = "table"
    keys: "Integers | None" = None  # Only these items, which the app has selected.

    @property
    def condition(self) -> str | None:
        """Both `where` and the confidence cut, as SQL."""
        if self.min_confidence is None:
            return self.where
        # Confidences are float32, in which 0.7 is a little less than 0.7.
        cut = f"confidence >= {float(self.min_confidence)}::float"
        return cut if self.where is None else f"{cut} and ({self.where}\n)"
