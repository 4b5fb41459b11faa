"""Refuses an input whose data cannot be read correctly, rather than run on a part of it.

Some formats are not read, such as Avro, HDF5 or audio. The first run is refused if the readable
files are only their metadata: named as descriptions, or few and under a quarter of their size.
"""

import posixpath
import re
from collections.abc import Sequence

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.sampling import TableSample, sample_table
from unsupervised_core.sources.files.names import is_metadata
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import ReadOptions
from unsupervised_core.sources.readers import TABLES

# One such file can hold a whole dataset.
_DATASET_FORMATS = {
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
        if form == "SQLite":
            remedy = "Name one, and choose its rows with --query"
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
