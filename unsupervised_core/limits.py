"""How much a job and its input may ask for. Each limit lies above real use; see docs/limits.md."""

# A medium-format camera has 102 million, and a decoded pixel takes 4 bytes.
MAX_PIXELS = 128_000_000
MAX_SIDE = 100_000  # pixels; JPEG ends at 65,535, and each row or column costs memory of its own
MAX_IMAGE_BYTES = 256 << 20

MAX_TEXT_CHARS = 16 << 20
MAX_DOCUMENT_BYTES = 4 * MAX_TEXT_CHARS  # no encoding takes more for a character
MAX_LINE_CHARS = 64 << 20
MAX_RECORD_LINES = 1_000_000  # Python holds about 60 bytes for each
MAX_NAME_CHARS = 1_000  # of a column; a survey names its columns by whole questions

MAX_DIMS = 65_536
MAX_COLUMNS = 100_000
MAX_KEYS = 5_000  # of JSON records: ever new ones make a chunk grow with the square of its rows
MAX_NESTING = 32

# Images hardly shrink and texts about tenfold; raw pixels of blank pages stay below this too.
MAX_EXPANSION = 500
SMALL_UNPACKED_BYTES = 256 << 20  # may come from a file of any size
MAX_ROW_BYTES = 256 << 20  # of a Parquet file, decoded
# A workbook is held whole, at 32 bytes a cell. A full sheet of twenty columns is below these.
MAX_WORKBOOK_BYTES = 1 << 30
MAX_WORKBOOK_CELLS = 50_000_000

MAX_JOB_BYTES = 4 << 20  # room for 30,000 paths
MAX_CLUSTERS = 1_000_000
MAX_NEIGHBORS = 1_000
MAX_WORKERS = 1_024  # on one machine
