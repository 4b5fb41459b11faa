"""Lets the tables in a zip file stand as files of their own."""

import posixpath
from collections import Counter
from dataclasses import replace

from unsupervised_core.sources import backups, packing, streams, table_formats, unread
from unsupervised_core.sources.formats import FEW_FIGURES, TABLES, format_of, is_about, natural
from unsupervised_core.sources.readers.archives import Member, is_zip, members, walk
from unsupervised_core.sources.records import InputFile, Part

_TRIES = 32  # There may be thousands of shards of images, each a request to look into.
_COMPARED_BYTES = 1 << 20  # Files of one name and size that agree this far are copies.


def opened(files: list[InputFile]) -> list[InputFile]:
    """Put the members of each zip file of tables in its place, unless it is a backup.

    Of one that the job names, only the members that lie unpacked beside it are left out.
    """
    if not any(is_zip(file.name) for file in files):
        return files
    loose: dict[tuple[str, int], list[InputFile]] = {}
    for file in files:
        loose.setdefault(_looks(file), []).append(file)

    def is_unpacked(member: InputFile) -> bool:
        return any(_start(member) == _start(file) for file in loose.get(_looks(member), ()))

    found: list[InputFile] = []
    of_tables = others = 0
    beside = backups.loose_tables(files)
    for file in files:
        is_open = file.format == "archive" and is_zip(file.name) and not file.backup
        if not is_open or (others > _TRIES and not of_tables):
            found.append(file)
        elif inside := _tables_in(file):
            if not file.named and backups.is_backup_of(inside, beside.get(file.root, [])):
                found.append(replace(file, backup=True))
            else:
                _refuse_table_formats(file)
                found += [member for member in inside if not is_unpacked(member)]
            of_tables += 1
        else:
            found.append(file)
            others += 1
    return found


def _refuse_table_formats(file: InputFile) -> None:
    with streams.reading(file):
        paths = [f"{file.source}/{member.name}" for member in walk(file.url, file.name)]
    for root, log in table_formats.roots_among(paths).items():
        raise table_formats.refusal(root, log)


def _looks(file: InputFile) -> tuple[str, int]:
    return posixpath.basename(file.name), file.size


def _start(file: InputFile) -> bytes:
    with streams.reading(file), packing.open_bytes(file) as stream:
        return stream.read(_COMPARED_BYTES)


def _tables_in(file: InputFile) -> list[InputFile]:
    """A zip file's members as files of their own, if it is one of tables."""
    with streams.reading(file):
        inside = {member.written: member for member in members(Part(file))}.values()
    kinds = Counter(format_of(it.name) for it in inside if not is_about(it.name))
    tables = sum(kinds[form] for form in TABLES)
    if not tables or kinds["document"] > tables or kinds["image"] > min(tables, FEW_FIGURES):
        return []
    return [_as_file(member, file) for member in sorted(inside, key=lambda it: natural(it.name))]


def _as_file(member: Member, holder: InputFile) -> InputFile:
    form = format_of(member.name)
    return replace(
        holder,
        url=f"{holder.url}/{member.name}",
        source=f"{holder.source}/{member.name}",
        name=f"{holder.name}/{member.name}",
        size=member.size,
        format=form if form in TABLES and not packing.compression_of(member.name) else "unknown",
        named=False,
        unread=unread.format_of(member.name),
        zipped=(holder.url, member.written),
    )
