"""Refuses an input whose data cannot be read correctly, rather than run on a part of it.

**Formats that are not read**, such as Avro, HDF5 or audio. The first run is refused if the readable
files are only their metadata: named as descriptions, or few and under a quarter of their size.

**Delta, Iceberg, Hudi and Lance tables**, whose files include deleted rows. Each format keeps its
log in a folder of a fixed name under the table's root. A file belongs to a table if any folder
above it has such a log, however the job came to name the file. Over HTTP no log can be seen.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job, without_secrets
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import TableSample, sample_table
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.names import is_metadata
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import ReadOptions
from unsupervised_core.sources.readers import TABLES, archives

# One such file can hold a whole dataset.
_DATASET_FORMATS = {
    "Arrow": "arrow arrows feather ipc",
    "Avro": "avro",
    "ORC": "orc",
    "TFRecord": "tfrecords? array_record",
    "HDF5": "h5 hdf5? h5ad he5",
    "NetCDF": "nc4?",
    "SQLite": "sqlite3? db3?",
    "DuckDB": "duckdb",
    "LMDB or Access": "mdb accdb",
    "MDS": "mds",
    "MATLAB": "mat",
    "R": "rds rdata rda",
    "SAS, SPSS or Stata": "sas7bdat xpt sav dta",
    "mailbox": "mbox pst",
    "WARC": "warc wet",
}
# One such file is one item, or else documents the data.
_ITEM_FORMATS = {
    "audio": "wav mp3 flac ogg opus m4a aac aiff?",
    "video": "mp4 mov avi mkv webm mpe?g",
    "PDF": "pdf",
    "Office": "docx? pptx? odt rtf",
    "e-mail": "eml msg",
    "HTML or XML": "html? xml epub",
    "DICOM or NIfTI": "dcm nii",
    "raw image or SVG": "dng cr2 cr3 nef arw svg",
}
_FORMATS = _DATASET_FORMATS | _ITEM_FORMATS
_SUFFIX = re.compile(
    r"\.(?:{})(?:-\d+-of-\d+)?(?:\.(?:gz|bz2|xz|zstd?))?$".format(
        "|".join(f"({suffixes.replace(' ', '|')})" for suffixes in _FORMATS.values())
    ),
    re.IGNORECASE,
)
_SIGNATURES = {
    "Arrow": rb"ARROW1|\xff{4}",
    "Avro": rb"Obj\x01",
    "ORC": rb"ORC[^ -~]",
    "HDF5": rb"\x89HDF",
    "SQLite": rb"SQLite format 3",
    "PDF": rb"%PDF-",
}
# The same rows in another format may take a few times the bytes. Metadata is far smaller still.
_DATA_RATIO = 4
_FEW_FILES = 4  # files that may just accompany a dataset, such as its manuals or its index
_SIDECARS, _SIDECAR_BYTES = 2, 1000  # that may describe one item
_METADATA_NAME = re.compile(r"(?i)meta|label|annotation|caption|index|manifest|dictionary|schema")
_MODEL_NAME = re.compile(r"(?i)(?<![a-z])(model|weights|checkpoint|ckpt)s?(?![a-z])")
_LISTED_ROWS = 20  # A table this short may list a dataset's splits, tables or classes.
_LISTED_COLUMNS = 3  # and so may one this narrow: an id, a label and a split

# The log's folder, its format and, where other folders have that name too, a file that it holds.
_LAKEHOUSE_LOGS = {
    "_delta_log": ("a Delta", ""),
    ".hoodie": ("a Hudi", ""),
    "metadata": ("an Iceberg", r"(?:v\d+|\d+-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?$"),
    "_versions": ("a Lance", r"\d+\.manifest$"),
}
_IN_LOG = re.compile(
    "|".join(f"/({re.escape(folder)})/{name}" for folder, (_, name) in _LAKEHOUSE_LOGS.items())
)
# No table holds other files than these, which spares a job of CSV files or images the requests.
_LAKEHOUSE_FORMATS = ("parquet", "json", "unknown")


def format_of(name: str, head: bytes = b"") -> str | None:
    """The name of a well-known format that is not read, by a file's name or first bytes."""
    if found := _SUFFIX.search(name):
        return list(_FORMATS)[(found.lastindex or 0) - 1]
    return next((form for form, start in _SIGNATURES.items() if re.match(start, head)), None)


def check_metadata_only(others: Sequence[InputFile], read: Sequence[InputFile], job: Job) -> None:
    """Refuse if the files to be read are only the metadata of the others."""
    groups: dict[str, list[InputFile]] = {}
    for file in (it for it in others if not (read and _MODEL_NAME.search(it.name))):
        form = file.unsupported_format or posixpath.splitext(file.name)[1] or "binary"
        groups.setdefault(form, []).append(file)
    for form in sorted(groups, key=lambda it: (it not in _FORMATS, -_size(groups[it]))):
        group = groups[form]
        is_index = _are_metadata_of(group, form, read) and not _holds_items(read, len(group), job)
        if not (is_index or (_size(group) > _DATA_RATIO * _size(read) and _are_notes(read, job))):
            continue
        found = f"{form} files, such as {cells.quoted(posixpath.basename(group[0].name))}"
        remedy = "Convert them to Parquet, CSV, JSON Lines, text files or images"
        if not read:
            raise InputError(f"There is nothing to read: the input holds {found}. {remedy}.")
        raise InputError(
            f"The input's data is in {found}, and that format is not read. {remedy}. To run on "
            f"{cells.listed([file.name for file in read], 3)} instead, give only that as the "
            "input, by name or by a pattern."
        )


def _size(files: Sequence[InputFile]) -> int:
    return sum(file.size for file in files)


def _are_notes(read: Sequence[InputFile], job: Job) -> bool:
    """Whether these are a text file or a JSON object or two, which are nothing to cluster."""
    if len(read) > _SIDECARS or any(it.format not in ("document", "json") for it in read):
        return False
    if any(it.is_named and it.format == "document" for it in read):  # Its lines are the items.
        return False
    sample = _sample([it for it in read if it.format == "json"], job)
    return not sample or sample.rows <= len(read)


def _sample(files: Sequence[InputFile], job: Job) -> TableSample | None:
    try:
        partitions = list(map(FilePartition.of, files))
        return sample_table(partitions, ReadOptions.of(job)) if files else None
    except InputError:
        return None


def _holds_items(read: Sequence[InputFile], files: int, job: Job) -> bool:
    """Whether tables have more rows than a list of so many files has, and features of their own."""
    found = [it for it in read if it.format in TABLES and not is_metadata(it.name)]
    found = [it for it in found if not _METADATA_NAME.search(posixpath.basename(it.name))]
    if not (sample := _sample(found, job)) or sample.rows <= max(_LISTED_ROWS, _SIDECARS * files):
        return False
    return len(sample.columns) > _LISTED_COLUMNS or any(
        it.holds in ("vectors", "images") or it.words >= 3 for it in sample.columns.values()
    )


def _are_metadata_of(group: Sequence[InputFile], form: str, read: Sequence[InputFile]) -> bool:
    """Whether the files to be read are few and small beside the group, as its metadata would be."""
    size, read_size = _size(group), _size(read)
    if all(is_metadata(it.name) for it in read) and (form in _DATASET_FORMATS or size > read_size):
        return True
    # A collection of images is the data even beside its raw files or some videos.
    if sum(file.format in ("image", "archive") for file in read) > _FEW_FILES:
        return False
    if len(read) > _SIDECARS * len(group) + _FEW_FILES:
        return False
    if form in _ITEM_FORMATS and len(group) > _FEW_FILES:
        return read_size < max(size / _DATA_RATIO, _SIDECAR_BYTES * len(group))
    return form in _DATASET_FORMATS and read_size < size / _DATA_RATIO


def _lakehouse_roots(paths: Iterable[str]) -> dict[str, str]:
    """The tables whose logs are among these files: each one's root, and its log's folder."""
    found = filter(None, map(_IN_LOG.search, paths))
    return {it.string[: it.start()]: it[it.lastindex or 0] for it in found}


def _lakehouse_error(root: str, log: str) -> InputError:
    return InputError(
        f"{streams.printable(without_secrets(root))} is {_LAKEHOUSE_LOGS[log][0]} table, whose "
        "files include deleted and outdated rows. Export its current rows to Parquet in another "
        "folder, and give that as the input."
    )


def check_zipped_tables(file: InputFile) -> None:
    with opening.reading(file):
        paths = [f"{file.source}/{member.name}" for member in archives.walk(file.url, file.name)]
    for root, log in _lakehouse_roots(paths).items():
        raise _lakehouse_error(root, log)


class LakehouseGuard:
    """Looks into each folder once, however many files and inputs lie below it."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._listed: dict[str, dict[str, str]] = {}

    def note_listing(self, folder: str, names: Collection[str]) -> None:
        """Take a remote folder's whole listing, so that nothing below it costs a request."""
        self._listed[f"{folder}/"] = _lakehouse_roots(f"{folder}/{name}" for name in names)

    def check(self, file: InputFile, real: str) -> None:
        """Refuse a file that lies in a table, by its own path or by the target of its link."""
        if file.format not in _LAKEHOUSE_FORMATS or streams.is_web(file.url):
            return
        for folder in (*self._unseen_above(file.url), *self._unseen_above(real)):
            if log := self._log_in(folder):
                raise _lakehouse_error(folder, log)

    def _unseen_above(self, path: str) -> Iterator[str]:
        while (path := posixpath.dirname(path)) not in self._seen and not path.endswith(":"):
            self._seen.add(path)
            yield path

    def _log_in(self, folder: str) -> str | None:
        for top, roots in self._listed.items():
            if f"{folder}/".startswith(top):
                return roots.get(folder)
        for log, (_, name) in _LAKEHOUSE_LOGS.items():
            # The job may have no right to list what lies above its input.
            with suppress(OSError):
                if any(re.match(name, it) for it in _names_in(posixpath.join(folder, log))):
                    return log
        return None


def _names_in(folder: str) -> list[str]:
    """A folder's entries. An empty name stands for the folder itself."""
    if streams.is_local(folder):
        return ["", *os.listdir(folder)]  # noqa: PTH208
    with streams.remote_errors(folder):
        fs = streams.filesystem(folder)
        # Listing a folder that is absent would list its parent, which may be huge.
        paths = fs.ls(folder, detail=False) if fs.isdir(folder) else []
    return [posixpath.basename(path) for path in paths]
