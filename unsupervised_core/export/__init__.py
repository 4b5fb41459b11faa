"""One table as one file, perhaps with all that a model needs to train from it."""

BATCH_ROWS = 8192
