"""Export one of a store's tables as a single Parquet, CSV, JSON Lines or Excel file.

Rows are streamed, so memory does not grow with the store, and no Dask is needed.

    command    Chooses what to export, and writes the file. Start here.
    inputs     Reads the items' own input columns and joins them to a table, for `--with-input`.
    training   The table to train from: each item's split, label and input.
"""

BATCH_ROWS = 8192  # that are written at once
