"""Refuses an input whose data is in a format that is not read, rather than run on its metadata."""

import posixpath
import re
from collections.abc import Sequence

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, survey
from unsupervised_core.sources.columns.profiles import Profile
from unsupervised_core.sources.formats import TABLES, is_metadata
from unsupervised_core.sources.readers import tables
from unsupervised_core.sources.records import InputFile

# One such file can hold a whole dataset.
_OF_ROWS = {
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
_OF_ITEMS = {
    "audio": "wav mp3 flac ogg opus m4a aac aiff?",
    "video": "mp4 mov avi mkv webm mpe?g",
    "PDF": "pdf",
    "Office": "docx? pptx? odt rtf",
    "e-mail": "eml msg",
    "HTML or XML": "html? xml epub",
    "DICOM or NIfTI": "dcm nii",
    "raw image or SVG": "dng cr2 cr3 nef arw svg",
}
_FORMATS = _OF_ROWS | _OF_ITEMS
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
_LARGER = 4
_FEW = 4  # files that may just accompany a dataset, such as its manuals or its index
_SIDECARS, _SIDECAR_BYTES = 2, 1000  # that may describe one item
_DESCRIBING = re.compile(r"(?i)meta|label|annotation|caption|index|manifest|dictionary|schema")
_MODEL = re.compile(r"(?i)(?<![a-z])(model|weights|checkpoint|ckpt)s?(?![a-z])")
_LISTED_ROWS = 20  # A table this short may list a dataset's splits, tables or classes.
_LISTED_COLUMNS = 3  # and so may one this narrow: an id, a label and a split


def format_of(name: str, head: bytes = b"") -> str | None:
    """The name of a well-known format that is not read, by a file's name or first bytes."""
    if found := _SUFFIX.search(name):
        return list(_FORMATS)[(found.lastindex or 0) - 1]
    return next((form for form, start in _SIGNATURES.items() if re.match(start, head)), None)


def check(others: Sequence[InputFile], read: Sequence[InputFile], job: Job) -> None:
    """Refuse if the files to be read are only the metadata of the others."""
    groups: dict[str, list[InputFile]] = {}
    for file in (it for it in others if not (read and _MODEL.search(it.name))):
        form = file.unread or posixpath.splitext(file.name)[1] or "binary"
        groups.setdefault(form, []).append(file)
    for form, group in sorted(
        groups.items(), key=lambda it: (it[0] not in _FORMATS, -_size(it[1]))
    ):
        is_described = _is_described(group, form, read) and not _holds_items(read, len(group), job)
        if not (is_described or (_size(group) > _LARGER * _size(read) and _are_notes(read, job))):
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
    if any(it.named and it.format == "document" for it in read):  # Its lines are the items.
        return False
    sample = _sample([it for it in read if it.format == "json"], job)
    return not sample or sample.rows <= len(read)


def _sample(files: Sequence[InputFile], job: Job) -> survey.Survey | None:
    try:
        return survey.take(files, job, tables.expected_by(job, None)) if files else None
    except InputError:
        return None


def _holds_items(read: Sequence[InputFile], files: int, job: Job) -> bool:
    """Whether tables have more rows than a list of so many files has, and features of their own."""
    found = [it for it in read if it.format in TABLES and not is_metadata(it.name)]
    found = [it for it in found if not _DESCRIBING.search(posixpath.basename(it.name))]
    if not (sample := _sample(found, job)) or sample.rows <= max(_LISTED_ROWS, _SIDECARS * files):
        return False
    profiles = (Profile(it, sample.rows) for it in sample.columns.values())
    return len(sample.columns) > _LISTED_COLUMNS or any(
        it.holds in ("vectors", "images") or it.words >= 3 for it in profiles
    )


def _is_described(group: Sequence[InputFile], form: str, read: Sequence[InputFile]) -> bool:
    """Whether the files to be read are few and small beside the group, as its metadata would be."""
    size, read_size = _size(group), _size(read)
    if all(is_metadata(file.name) for file in read) and (form in _OF_ROWS or size > read_size):
        return True
    # A collection of images is the data even beside its raw files or some videos.
    if sum(file.format in ("image", "archive") for file in read) > _FEW:
        return False
    if len(read) > _SIDECARS * len(group) + _FEW:
        return False
    if form in _OF_ITEMS and len(group) > _FEW:
        return read_size < max(size / _LARGER, _SIDECAR_BYTES * len(group))
    return form in _OF_ROWS and read_size < size / _LARGER
