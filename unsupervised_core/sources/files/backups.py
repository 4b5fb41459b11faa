"""Tells backups from the data beside them, and lets a zip file's tables stand as files.

These are skipped as backups, unless the job names them: a table in a folder such as `backup/`;
`sales_old.csv`, `Copy of sales.csv` or `sales.csv.gz` beside `sales.csv`; an archive that is named
as a backup; and a zip file of tables beside loose tables, unless those only accompany it.
"""

import codecs
import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import replace

from unsupervised_core.sources.files import opening, unsupported
from unsupervised_core.sources.files.names import is_documentation, is_metadata, natural_order
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.selection import FEW_FIGURES
from unsupervised_core.sources.lakehouse.logs import check_zipped_tables
from unsupervised_core.sources.readers import TABLES, archives, format_of

_BACKED_UP = TABLES | {"archive"}
_MAX_STRAY_FILES = 2
_DATA_RATIO = 4  # times, by which data outweighs a list of its classes or a sample submission
_COMPARED_FILES, _COMPARED_BYTES = 8, 64
_MAX_ZIP_TRIES = 32  # There may be thousands of shards of images, each a request to look into.
_COPY_BYTES = 1 << 20  # Files of one name and size that agree this far are copies.
_BACKUP = r"back[ _-]?ups?|bak|bkp"
_DATE = r"[\d _.()t-]*"
_FOLDER = re.compile(rf"(^|/){_DATE}({_BACKUP}){_DATE}/")
_WORD = re.compile(rf"(?<![a-z])({_BACKUP})(?![a-z])")
# Data may have these words in its name too, so they count only beside the name without them.
_COPY = rf"{_BACKUP}|copy|old|orig(inal)?|prev(ious)?|archive"
_COPY_AFFIXES = (
    re.compile(rf"(?:^|(?<=/)){_DATE}({_COPY})( of)?{_DATE}[ _./-]"),  # old/a, Copy of a
    re.compile(rf"[ _.(-]+({_COPY}){_DATE}(?=/|$)"),  # a_backup_2024, a - Copy (2)
)


def mark_backups(files: list[InputFile]) -> list[InputFile]:
    """Mark the tables and archives whose names show them to be backups of other files.

    Loose images and documents are items whatever their names, and are grouped if they are copies.
    """
    candidates = [file for file in files if file.format in _BACKED_UP]
    stems = {(file.root, _stem(file)) for file in candidates}
    names = {(file.root, file.name) for file in candidates}

    def is_backup(file: InputFile) -> bool:
        stem = _stem(file)
        if _FOLDER.search(stem) or (file.format == "archive" and _WORD.search(stem)):
            return True
        if opening.compression_of(file.name) and (file.root, file.name.rpartition(".")[0]) in names:
            return True
        plain = (affix.sub("", stem) for affix in _COPY_AFFIXES)
        return any(it != stem and (file.root, it) in stems for it in plain)

    backups = {file.url for file in candidates if not file.is_named and is_backup(file)}
    if not backups:
        return files
    # Where a folder holds nothing else but a note or a figure, the backups are its data.
    others = [file for file in files if file.url not in backups and _is_data(file)]
    counts = Counter(file.root for file in others)
    roots = {f.root for f in others if f.format in _BACKED_UP or counts[f.root] > _MAX_STRAY_FILES}
    return [replace(f, is_backup=f.root in roots) if f.url in backups else f for f in files]


def _is_backup_of(members: list[InputFile], loose: list[InputFile]) -> bool:
    """An archive is a backup unless the loose tables only accompany it: far smaller, and unlike."""
    tables = [file for file in members if file.format in TABLES]
    if _DATA_RATIO * sum(file.size for file in loose) >= sum(file.size for file in tables):
        return bool(loose)
    return bool(loose and _fingerprints(tables) & _fingerprints(loose))


def _fingerprints(tables: list[InputFile]) -> set[str | bytes]:
    """The names of some tables, and their first bytes, which hold a header or a first key."""
    found: set[str | bytes] = {_stem(file).rpartition("/")[2] for file in tables}
    for file in tables[:_COMPARED_FILES]:
        start = _first_bytes(file, _COMPARED_BYTES).removeprefix(codecs.BOM_UTF8)
        # A line of JSON goes on with a value, and a binary format with data.
        ends = rb"[:\r\n]" if file.format in ("delimited", "json") else rb"(?<=....)"
        found.add(re.split(ends, start, maxsplit=1)[0])
    return found


def _is_data(file: InputFile) -> bool:
    return file.format != "unknown" and not (is_documentation(file.name) or is_metadata(file.name))


def _stem(file: InputFile) -> str:
    """The path in lower case, without the suffixes that give its format."""
    name = file.name.lower()
    for _ in range(2 if opening.compression_of(name) else 1):
        name = re.sub(r"\.\w+$", "", name)
    return name


def expand_zips(files: list[InputFile]) -> list[InputFile]:
    """Put the members of each zip file of tables in its place, unless it is a backup.

    Of one that the job names, only the members that lie unpacked beside it are left out.
    """
    if not any(archives.is_zip(file.name) for file in files):
        return files
    loose: dict[tuple[str, int], list[InputFile]] = defaultdict(list)
    beside: dict[str, list[InputFile]] = defaultdict(list)  # each input's loose tables
    for file in files:
        loose[posixpath.basename(file.name), file.size].append(file)
        if file.format in TABLES and not file.is_backup and _is_data(file):
            beside[file.root].append(file)

    def is_unpacked(member: InputFile) -> bool:
        alike = loose[posixpath.basename(member.name), member.size]
        return any(_first_bytes(member) == _first_bytes(file) for file in alike)

    found: list[InputFile] = []
    of_tables = others = 0
    for file in files:
        is_open = file.format == "archive" and archives.is_zip(file.name) and not file.is_backup
        if not is_open or (others > _MAX_ZIP_TRIES and not of_tables):
            found.append(file)
        elif inside := _tables_in(file):
            if not file.is_named and _is_backup_of(inside, beside[file.root]):
                found.append(replace(file, is_backup=True))
            else:
                check_zipped_tables(file)
                found += [member for member in inside if not is_unpacked(member)]
            of_tables += 1
        else:
            found.append(file)
            others += 1
    return found


def _first_bytes(file: InputFile, count: int = _COPY_BYTES) -> bytes:
    with opening.reading(file), opening.open_bytes(file) as stream:
        return stream.read(count)


def _tables_in(file: InputFile) -> list[InputFile]:
    """A zip file's members as files of their own, if it is one of tables."""
    with opening.reading(file):
        inside = {member.stored_name: member for member in archives.members(file)}.values()
    kinds = Counter(format_of(it.name) for it in inside if not is_documentation(it.name))
    tables = sum(kinds[form] for form in TABLES)
    if not tables or kinds["document"] > tables or kinds["image"] > min(tables, FEW_FIGURES):
        return []
    return [_as_file(it, file) for it in sorted(inside, key=lambda it: natural_order(it.name))]


def _as_file(member: archives.ArchiveMember, archive: InputFile) -> InputFile:
    form = format_of(member.name)
    return replace(
        archive,
        url=f"{archive.url}/{member.name}",
        source=f"{archive.source}/{member.name}",
        name=f"{archive.name}/{member.name}",
        size=member.size,
        format=form if form in TABLES and not opening.compression_of(member.name) else "unknown",
        is_named=False,
        unsupported_format=unsupported.format_of(member.name),
        zip_member=(archive.url, member.stored_name),
    )
