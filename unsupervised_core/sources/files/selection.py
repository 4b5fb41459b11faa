"""Decides which of the listed files are the data, and the ids of those that are items.

A job reads one family of files: tables, images, documents, or NumPy files of one vector each. In a
mixed folder, photos win over their captions and labels, and tables over a few figures. A README, or
a description such as `dataset_info.json` beside other tables, is skipped unless the job names it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.profiles import evenly_spaced
from unsupervised_core.sources.files import opening, unsupported
from unsupervised_core.sources.files.names import is_documentation, is_metadata
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition, files_of
from unsupervised_core.sources.protocol import Partition
from unsupervised_core.sources.readers import TABLES, archives, arrays, format_of
from unsupervised_core.types import Kind, Layout

Family = Literal["table", "image", "document", "vector"]

KIND_OF_FEATURES: dict[str, Kind] = {
    "minilm": "text",
    "word2vec": "text",
    "distilled": "text",
    "dinov2": "image",
    "resnet": "image",
    "siglip": "image",
    "pixels": "image",
    "table": "table",
    "none": "vector",
}
_FORMATS_OF_FAMILY = {
    "image": ("image", "archive"),
    "document": ("document", "archive"),
    "vector": ("npy", "npz"),
}
_FAMILY_OF_KIND: dict[Kind, Family] = {"image": "image", "vector": "vector"}
FEW_FIGURES = 10  # More images than this do not just illustrate a table.
_SAMPLED_VECTOR_FILES = 32
_PEEKED_BYTES = 32 << 20
_SIDECARS = 2  # files that may describe one image
_LABEL_BYTES = 200  # of a table that only describes an image


def wanted_kind(job: Job) -> Kind | None:
    """The kind of item that the job's features need, if they need one."""
    name = job.features.partition(":")[0] if isinstance(job.features, str) else ""
    return KIND_OF_FEATURES.get(name)


def names_features(job: Job) -> bool:
    return bool(job.text_column or job.image_column or job.vector_column or job.columns)


def family_of(layout: Layout) -> Family:
    if layout.ids != "path":
        return "table"
    return _FAMILY_OF_KIND.get(layout.kind, "document")


def _candidates(files: Sequence[InputFile]) -> list[InputFile]:
    """Without backups, and without a README and its like unless the job names nothing else."""
    data = [file for file in files if not (file.is_backup or is_documentation(file.name))]
    return data or [file for file in files if file.is_named]


def data_files(files: Sequence[InputFile], family: Family) -> list[InputFile]:
    """The files that hold the items of this family."""
    data = _candidates(files)
    if family != "table":
        return [file for file in data if file.format in _FORMATS_OF_FAMILY[family]]
    tables = [file for file in data if file.format in TABLES]
    if not tables:
        return [file for file in data if file.format == "document"]
    rows = [f for f in tables if f.is_named or not is_metadata(f.name)]
    kept = {file.url for file in rows or tables}
    return [f for f in data if f.url in kept or (f.is_named and f.format == "document")]


def data_partitions(partitions: Sequence[Partition], family: Family) -> list[Partition]:
    """Leave out the files that hold no items. Every partition of another source holds some."""
    kept = {file.url for file in data_files(files_of(partitions), family)}
    return [it for it in partitions if not isinstance(it, FilePartition) or it.url in kept]


def with_item_ids(partitions: Sequence[Partition], layout: Layout) -> Sequence[Partition]:
    """The partitions to read. A file that is an item gets its id."""
    data = data_partitions(partitions, family_of(layout))
    if layout.ids != "path":
        return data
    files = files_of(data)
    return list(map(FilePartition.of, files, _path_ids(files, layout)))


def choose_family(files: Sequence[InputFile], job: Job) -> Family:
    data, kind = _candidates(files), wanted_kind(job)
    tables = [file for file in data if file.format in TABLES]
    loose, inside = Counter(file.format for file in data), _member_formats(data)
    images, documents = (loose[form] + inside[form] for form in ("image", "document"))
    if not (tables or images or documents):
        check_unsupported(files, [], job)
        raise InputError(
            f"There is nothing to read in {cells.listed([file.name for file in files], 3)}. "
            "Give CSV, TSV, JSON, JSON Lines, xlsx, Parquet, Arrow or NumPy files, images, or .txt "
            "and .md files. Unpack tables from a tar file, and any archive that lies in another."
        )
    has_options = names_features(job) or job.id_column or job.separator or job.sheet
    if has_options or kind in ("vector", "table") or any(file.is_named for file in tables):
        if not (tables or loose["document"]):
            raise InputError(
                "The input holds whole files and no table, so --features none, --features table "
                "and the column options do not apply. Leave them out."
            )
        return "table"
    if kind == "image" and images:
        return "image"
    if kind != "text" and images and _are_images_the_data(images, documents, tables):
        return "image"
    if documents > len(tables):
        # One text file is no collection of documents: its lines are the items.
        first, *others = data_files(files, "document")
        is_one_file = first.is_named and first.format == "document" and not others
        return "table" if is_one_file else "document"
    if not tables:
        raise InputError(
            f"--features {job.features} reads text, and the input holds images. Leave it out."
        )
    return "table"


def check_unsupported(files: Sequence[InputFile], read: Sequence[InputFile], job: Job) -> None:
    """Refuse an input whose data is in the files that are not read, or in such an archive."""
    kept = {file.url for file in read}
    unread = (file for file in _candidates(files) if file.url not in kept)
    others = [file for file in unread if file.format in ("unknown", "archive")]
    members = [
        replace(others[0], name=member.name, size=member.size, unsupported_format=form)
        for member in _peek(others)
        if (form := unsupported.format_of(member.name))
    ]
    suspects = [file for file in (*others, *members) if read or file.unsupported_format]
    unsupported.check_metadata_only(suspects, read, job)


def _are_images_the_data(images: int, documents: int, tables: Sequence[InputFile]) -> bool:
    """Photos may come with captions and labels, and tables or documents with a few figures."""
    if documents > _SIDECARS * images or len(tables) > _SIDECARS * images:
        return False
    if images >= FEW_FIGURES:
        return True
    if images <= len(tables) or images < documents:
        return False
    if sum(file.size for file in tables) > _LABEL_BYTES * images:
        raise InputError(
            f"The input holds {len(tables)} table(s) and {images} images. "
            "Name the files to read, or give a pattern such as '*.csv'."
        )
    return True


def describe_skipped(files: Sequence[InputFile], family: Family) -> list[str]:
    """Say which files are not read. One that the job names must be."""
    kept = {file.url for file in data_files(files, family)}
    others = [file for file in files if file.url not in kept and not file.is_backup]
    if not kept:
        raise InputError(
            f"The store's items come from {family} files, and the input has none. "
            "Check the input, or give another store with --out."
        )
    # A shell's pattern names every file, a README too.
    named = [it for it in others if it.is_named and it.format != "unknown"]
    if named := [it for it in named if not is_documentation(it.name)]:
        raise InputError(
            f"{named[0].source} is no {family} file, as the other inputs are. "
            "Leave it out, or give it a job of its own."
        )
    notes = []
    if backups := [file.name for file in files if file.is_backup]:
        notes.append(f"Passed over as backups: {cells.listed(backups, 3)}. Name one to read it.")
    if others:
        names = cells.listed([file.name for file in others], 3)
        notes.append(f"Passed over, as they are not {family} files: {names}.")
    inside = _member_formats(_candidates(files)) if family in ("image", "document") else Counter()
    if count := inside.total() - inside[family]:
        notes.append(f"Archive members that are not {family} files are passed over ({count} seen).")
    return notes


def _member_formats(files: Sequence[InputFile]) -> Counter[str]:
    return Counter(format_of(it.name) for it in _peek(files) if not is_documentation(it.name))


def _peek(files: Sequence[InputFile]) -> list[archives.ArchiveMember]:
    """The members of the first archive that has some, or those at the start of a tar file."""
    found: list[archives.ArchiveMember] = []
    for file in (file for file in files if file.format == "archive" and not found):
        size = 0
        with opening.reading(file):
            for member in archives.members(file):
                found.append(member)
                size += member.size + 1024
                if size > _PEEKED_BYTES and not archives.is_zip(file.name):
                    break
    return found


def vector_file_dims(files: Sequence[InputFile], job: Job) -> int | None:
    """The vectors' length, if most of the input's tables are such files."""
    found = [file for file in data_files(files, "vector") if file.size]
    if len(found) < 2 or 2 * len(found) <= len(data_files(files, "table")):
        return None
    if names_features(job) or wanted_kind(job) not in (None, "vector"):
        return None
    picked = evenly_spaced(found, _SAMPLED_VECTOR_FILES)
    lengths = Counter(filter(None, map(_vector_length, picked)))
    if 2 * lengths.total() <= len(picked):
        return None
    [(dims, count)] = lengths.most_common(1)
    if 2 * count <= lengths.total():
        raise InputError(
            f"The files such as {picked[0].source} hold one vector each, of lengths from "
            f"{min(lengths):,} to {max(lengths):,}. Give them one length or, if each number is an "
            "item, save them in the shape (rows, 1)."
        )
    return dims


def _vector_length(file: InputFile) -> int | None:
    """Of a vector, which may have been saved as a batch of one."""
    with opening.reading(file):
        shape = arrays.shape_of_item(file)
    is_vector = prod(shape) > 1 and (len(shape) == 1 or (shape[0] == 1 and prod(shape) in shape))
    return prod(shape) if is_vector else None


def id_prefixes(files: Sequence[InputFile], previous: Layout | None) -> tuple[tuple[str, str], ...]:
    """What each input folder's ids start with: its name if paths clash. A prefix never changes."""
    known = dict(previous.prefixes) if previous else {}
    counts = Counter(file.name for file in files)
    clashing = {file.root for file in files if counts[file.name] > 1}
    roots = list(dict.fromkeys(file.root for file in files))
    for root in roots:
        if root not in known:
            known[root] = _unique_folder_name(root, roots) if root in clashing else ""
    return tuple(known.items())


def _unique_folder_name(root: str, roots: Sequence[str]) -> str:
    """The shortest end of a folder's path that no other input shares, and a slash."""
    names = root.split("/")
    ends = ("/".join(names[start:]) for start in reversed(range(len(names))))
    others = [other for other in roots if other != root]
    return next((e for e in ends if not any(o.endswith(f"/{e}") for o in others)), root) + "/"


def _path_ids(files: Sequence[InputFile], layout: Layout) -> list[str]:
    """Each file's id. Where two come to clash, the older file keeps the id that it had."""
    starts, roots = dict(layout.prefixes), list(dict.fromkeys(file.root for file in files))
    ids: dict[str, str] = {}
    taken: set[str] = set()
    for file in sorted(files, key=lambda file: file.modified):
        name = starts.get(file.root, "") + file.name
        while name in taken:
            name = _unique_folder_name(file.root, roots) + name
        taken.add(name)
        ids[file.url] = name
    return [ids[file.url] for file in files]
