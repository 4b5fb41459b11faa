"""How much a job and its input may ask for. Each limit lies above real use.

Past a limit, either the command fails with exit status 2 and commits nothing, or the one item
becomes a reject with its reason.
"""

MAX_PIXELS = 128_000_000
"""Pixels of an image; a larger one is a reject. A medium-format camera has 102 million."""
MAX_SIDE = 100_000
"""Pixels on one side of an image; a longer one is a reject. JPEG ends at 65,535."""
MAX_IMAGE_BYTES = 256 << 20
"""Bytes of an image file; a larger one is a reject."""

MAX_TEXT_CHARS = 16 << 20
"""Characters of a text; a longer one is a reject."""
MAX_DOCUMENT_BYTES = 4 * MAX_TEXT_CHARS
"""Bytes of a file that is one text; a larger one is a reject."""
MAX_RECORD_LINES = 1_000_000
"""Lines that one CSV record spans. Past that, its first line is a reject, as an unclosed quote."""
MAX_NAME_CHARS = 1_000
"""Characters of a column's name; a longer one is cut. Questionnaires use whole questions."""

MAX_DIMS = 65_536
"""Dimensions of a vector, given or made by an encoder, and of `--dims`. More fail the command."""
MAX_COLUMNS = 100_000
"""Columns of a table. More fail the command; one such line among others is a reject."""
MAX_KEYS = 5_000
"""Different keys in a JSON file. More fail the command, since each becomes a column."""
MAX_NESTING = 32
"""Levels of nesting. A deeper JSON record is a reject; a deeper Parquet type fails the command."""

MAX_EXPANSION = 500
"""Times its size that a file may unpack to, beyond 256 MiB. More fails the command. Images hardly
shrink and texts about tenfold, and even the raw pixels of blank pages stay below this."""
MAX_ROW_BYTES = 256 << 20
"""Decoded bytes of a Parquet row, on a row group's average. More fail the command."""
MAX_WORKBOOK_BYTES = 1 << 30
"""Bytes of a workbook, with each cell's text written out. More fail the command."""
MAX_WORKBOOK_CELLS = 50_000_000
"""Cells of a workbook, which is held whole at 32 bytes a cell. More fail the command."""

MAX_JOB_BYTES = 4 << 20
"""Bytes of a job file, which is room for 30,000 paths."""
MAX_CLUSTERS = 1_000_000
"""The highest `--clusters`."""
MAX_NEIGHBORS = 1_000
"""The highest `--neighbors`."""
MAX_VOCABULARY = 10_000
"""Words or phrases in a `--vocabulary`, each of which costs about as much to embed as an image."""
MAX_WORKERS = 1_024
"""The highest `--workers`, which are on one machine."""
