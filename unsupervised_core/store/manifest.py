"""What a run records about itself, in `runs/<run>/manifest.json`.

The store understands a run's segments, features, counts and the files of its tables. Whatever else
a capability records is a *section*: JSON under a key of its own, which the store does not parse.
Wherever a record holds an object with the keys of a `StoredFile`, that file is verified with the
record, and no prune removes it while the record is kept.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import datetime
from functools import cache
from hashlib import blake2b
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from unsupervised_core.errors import NewerFormatError, StoreError
from unsupervised_core.store import checksums
from unsupervised_core.store.files import Files
from unsupervised_core.types import EncoderSpec, Layout, Metric, StoredFile

FORMAT = 2
# Up to this size, fetching a whole file costs about as much as fetching its footer.
WHOLE_BYTES = 1 << 20
# This much takes about a quarter of a second to read and verify.
LOCAL_BYTES, REMOTE_BYTES = 256 << 20, 16 << 20
_FILE_KEYS = {it.name for it in fields(StoredFile)}

Tables: TypeAlias = Mapping[str, tuple[StoredFile, ...]]
SectionT = TypeVar("SectionT", bound="Section")
RecordT = TypeVar("RecordT", bound="HasSections")
T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)  # Each takes milliseconds.


class Section(Protocol):
    """A capability's record: a frozen dataclass, whose field names are stored JSON keys."""

    SECTION: ClassVar[str]  # the key that it is stored under


@dataclass(frozen=True, kw_only=True)
class HasSections:
    """A record to which capabilities add their sections."""

    sections: Mapping[str, Any] = field(default_factory=dict)  # JSON values

    def section(self, kind: type[SectionT]) -> SectionT:
        """Parse a section. If it is absent, every field takes its default."""
        parsed: SectionT = _adapter(kind).validate_python(self.sections.get(kind.SECTION) or {})
        return parsed

    def optional_section(self, kind: type[SectionT]) -> SectionT | None:
        return self.section(kind) if self.sections.get(kind.SECTION) else None

    def with_sections(self, *records: Section) -> Self:
        """A copy with these sections added or replaced."""
        new = {it.SECTION: _adapter(type(it)).dump_python(it, mode="json") for it in records}
        return replace(self, sections={**self.sections, **new})

    def without_section(self, kind: type[Section]) -> Self:
        """A copy in which this section is null."""
        return replace(self, sections={**self.sections, kind.SECTION: None})


@dataclass(frozen=True)
class Segment:
    """Up to 65,536 items. Row i of each file is the same item, and runs share the files."""

    content: StoredFile  # key, id, hash, digest, content, input.*
    encoded: StoredFile  # key, id, vector: the encoder's output
    features: StoredFile  # the same file, or the learned codes of those vectors
    keys: tuple[int, int]  # the least and the greatest


@dataclass(frozen=True)
class Reduction:
    """A learned map from the encoder's vectors to shorter codes."""

    method: str
    dims: int
    fingerprint: str  # covers that of the encoded vectors too
    arrays: StoredFile


@dataclass(frozen=True)
class Preparation:
    """Texts lose their markup and these passages before they are embedded."""

    fingerprint: str  # empty where the encoder alone gave the same vectors when this was fitted
    boilerplate: StoredFile | None = None  # passage, share


@dataclass(frozen=True)
class Features:
    """How items become features. Vectors of two fingerprints never meet."""

    layout: Layout
    encoder: EncoderSpec
    metric: Metric
    encoder_arrays: StoredFile | None = None  # of an encoder that is fitted to the data
    reduction: Reduction | None = None
    preparation: Preparation | None = None  # without one, texts are embedded as they are

    @property
    def encoded_fingerprint(self) -> str:
        return self.encoder.fingerprint + (self.preparation.fingerprint if self.preparation else "")

    @property
    def fingerprint(self) -> str:
        return self.reduction.fingerprint if self.reduction else self.encoded_fingerprint

    @property
    def encoded_dims(self) -> int:
        assert self.encoder.dims is not None, "the encoder has not been fitted"
        return self.encoder.dims

    @property
    def dims(self) -> int:
        return self.reduction.dims if self.reduction else self.encoded_dims


@dataclass(frozen=True)
class Counts:
    """The account of a run: `rows_in = rows_out + rows_rejected`."""

    rows_in: int = 0
    rows_out: int = 0
    rows_rejected: int = 0
    rows_embedded: int = 0
    rows_reused: int = 0
    items: int = 0  # rows_out, and those that --append kept
    items_new: int = 0
    items_edited: int = 0  # in any column, or renamed
    items_removed: int = 0
    clusters: int = 0
    inertia: float = 0.0
    recall: float | None = None
    remarks: Mapping[str, int] = field(default_factory=dict)  # {"gaps filled": 12}

    @property
    def items_changed(self) -> int:
        return self.items_new + self.items_edited + self.items_removed


@dataclass(frozen=True)
class Manifest(HasSections):
    """One committed run."""

    run: str
    started: datetime
    changed: datetime  # the start of the last run in which an item came, went or was edited
    job: Mapping[str, Any]
    versions: Mapping[str, str]
    features: Features
    segments: tuple[Segment, ...]
    tables: Tables  # `items` has one file a segment, row for row
    next_key: int
    counts: Counts
    seconds: Mapping[str, float]
    builds_on: str | None = None  # the run before
    format: int = FORMAT


def manifest_path(run: str) -> str:
    return f"runs/{run}/manifest.json"


def read_manifest(files: Files, run: str) -> Manifest:
    return read_record(files, manifest_path(run), Manifest)


def write_manifest(files: Files, manifest: Manifest) -> None:
    path = manifest_path(manifest.run)
    files.write_bytes(path, encode_record(path, manifest))


def encode_record(path: str, record: HasSections) -> bytes:
    """A manifest or a commit as JSON: its fields, its sections beside them, and a checksum."""
    values = _adapter(type(record)).dump_python(record, mode="json", exclude={"sections"})
    values |= {**record.sections, **checksums.METADATA}
    data = bytearray(to_json(values, indent=1, inf_nan_mode="null"))
    checksums.fill_in(path, data)
    return bytes(data)


def read_record(files: Files, path: str, kind: type[RecordT]) -> RecordT:
    data = files.read_bytes(path)
    try:
        values = json.loads(data)
        if values["format"] > FORMAT:
            raise NewerFormatError(
                f"{files.root} has store format {values['format']}, and this version reads up to "
                f"{FORMAT}. Upgrade unsupervised."
            )
        checksums.verify(path, data)
        known = {*(it.name for it in fields(kind)), *checksums.METADATA}
        sections = {key: it for key, it in values.items() if key not in known}
        record: RecordT = _adapter(kind).validate_python(values | {"sections": sections})
    except (ValueError, KeyError, TypeError, checksums.ChecksumError) as error:
        raise StoreError(
            f"The store's file {files.url(path)} is damaged. Restore it from a backup."
        ) from error
    return record


def table_version(table: Sequence[StoredFile]) -> str:
    """A digest of a table's paths. It identifies the content, since a listed file never changes."""
    return blake2b("\n".join(file.path for file in table).encode(), digest_size=8).hexdigest()


def listed_files(record: Any) -> Iterator[StoredFile]:
    """Every file that a record lists, at any depth, in dataclasses or in JSON."""
    if isinstance(record, StoredFile):
        yield record
    elif is_dataclass(record):
        yield from listed_files([getattr(record, it.name) for it in fields(record)])
    elif isinstance(record, Mapping):
        is_file = record.keys() == _FILE_KEYS
        yield from [StoredFile(**record)] if is_file else listed_files(list(record.values()))
    elif isinstance(record, list | tuple | set | frozenset):
        for part in record:
            yield from listed_files(part)


def map_files(record: T, swap: Callable[[StoredFile], StoredFile]) -> T:
    """A copy of a record, with each file that it lists replaced by `swap(file)`."""

    def mapped(value: Any) -> Any:
        if isinstance(value, StoredFile):
            return swap(value)
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{it.name: mapped(getattr(value, it.name)) for it in fields(value)}
            )
        if isinstance(value, Mapping):
            if value.keys() == _FILE_KEYS:
                return dict(vars(swap(StoredFile(**value))))
            return {name: mapped(part) for name, part in value.items()}
        return type(value)(map(mapped, value)) if isinstance(value, list | tuple) else value

    copy: T = mapped(record)
    return copy


def verify_files(files: Files, record: Any) -> None:
    """Raise a StoreError if a file that the record lists is missing, truncated or swapped.

    Of a large Parquet file only the footer is verified, unless reading all the files is quick.
    """
    unique = list(dict.fromkeys(listed_files(record)))
    whole = sum(file.size for file in unique) <= (LOCAL_BYTES if files.is_local else REMOTE_BYTES)

    def verify(file: StoredFile) -> None:
        if whole or file.size <= WHOLE_BYTES or not file.path.endswith(".parquet"):
            files.read_verified(file.path)
        else:
            files.describe(file.path)

    files.each(verify, unique)
