"""Tells backups from the data beside them. A file that the job names is never a backup."""

import codecs
import re
from collections import Counter
from dataclasses import replace

from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.formats import TABLES, is_about, is_metadata
from unsupervised_core.sources.records import InputFile

_NOTES = 2
_LARGER = 4  # times, by which data outweighs a list of its classes or a sample submission
_COMPARED_FILES, _COMPARED_BYTES = 8, 64
_BACKUP = r"back[ _-]?ups?|bak|bkp"
_DATE = r"[\d _.()t-]*"
_FOLDER = re.compile(rf"(^|/){_DATE}({_BACKUP}){_DATE}/")
_WORD = re.compile(rf"(?<![a-z])({_BACKUP})(?![a-z])")
# Data may have these words in its name too, so they count only beside the name without them.
_COPY = rf"{_BACKUP}|copy|old|orig(inal)?|prev(ious)?|archive"
_MARKS = (
    re.compile(rf"(?:^|(?<=/)){_DATE}({_COPY})( of)?{_DATE}[ _./-]"),  # old/a, Copy of a
    re.compile(rf"[ _.(-]+({_COPY}){_DATE}(?=/|$)"),  # a_backup_2024, a - Copy (2)
)


def marked(files: list[InputFile]) -> list[InputFile]:
    """Mark the tables and archives whose names show them to be backups of other files.

    Loose images and documents are items whatever their names, and are grouped if they are copies.
    """
    held = [file for file in files if file.format in (*TABLES, "archive")]
    stems = {(file.root, _stem(file)) for file in held}
    names = {(file.root, file.name) for file in held}

    def is_backup(file: InputFile) -> bool:
        stem = _stem(file)
        if _FOLDER.search(stem) or (file.format == "archive" and _WORD.search(stem)):
            return True
        if packing.compression_of(file.name) and (file.root, file.name.rpartition(".")[0]) in names:
            return True
        plain = (mark.sub("", stem) for mark in _MARKS)
        return any(it != stem and (file.root, it) in stems for it in plain)

    backups = {file.url for file in held if not file.named and is_backup(file)}
    if not backups:
        return files
    # Where a folder holds nothing else but a note or a figure, the backups are its data.
    others = [file for file in files if file.url not in backups and _is_data(file)]
    counts = Counter(file.root for file in others)
    roots = {f.root for f in others if f.format in (*TABLES, "archive") or counts[f.root] > _NOTES}
    return [replace(f, backup=True) if f.url in backups and f.root in roots else f for f in files]


def loose_tables(files: list[InputFile]) -> dict[str, list[InputFile]]:
    """By input, the tables beside which an archive of tables may be a backup, whatever its name."""
    found: dict[str, list[InputFile]] = {}
    for file in files:
        if file.format in TABLES and not file.backup and _is_data(file):
            found.setdefault(file.root, []).append(file)
    return found


def is_backup_of(members: list[InputFile], loose: list[InputFile]) -> bool:
    """An archive is a backup unless the loose tables only accompany it: far smaller, and unlike."""
    held = [file for file in members if file.format in TABLES]
    if _LARGER * sum(file.size for file in loose) >= sum(file.size for file in held):
        return bool(loose)
    return bool(loose and _marks(held) & _marks(loose))


def _marks(tables: list[InputFile]) -> set[str | bytes]:
    """The names of some tables, and their first bytes, which hold a header or a first key."""
    marks: set[str | bytes] = {_stem(file).rpartition("/")[2] for file in tables}
    for file in tables[:_COMPARED_FILES]:
        with streams.reading(file), packing.open_bytes(file) as stream:
            start = stream.read(_COMPARED_BYTES).removeprefix(codecs.BOM_UTF8)
        # A line of JSON goes on with a value, and a binary format with data.
        ends = rb"[:\r\n]" if file.format in ("delimited", "json") else rb"(?<=....)"
        marks.add(re.split(ends, start, maxsplit=1)[0])
    return marks


def _is_data(file: InputFile) -> bool:
    is_read = file.format in (*TABLES, "archive", "image", "document")
    return is_read and not (is_about(file.name) or is_metadata(file.name))


def _stem(file: InputFile) -> str:
    """The path in lower case, without the suffixes that give its format."""
    name = file.name.lower()
    for _ in range(2 if packing.compression_of(name) else 1):
        name = re.sub(r"\.\w+$", "", name)
    return name
