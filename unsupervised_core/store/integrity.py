"""Find, swap and check the files that a record lists, without using them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

# Up to here, all of a file costs about as much to fetch as its end.
WHOLE_BYTES = 1 << 20
# What takes about a quarter of a second to read and sum.
LOCAL_BYTES, REMOTE_BYTES = 256 << 20, 16 << 20


def listed(record: Any) -> Iterator[StoredFile]:
    """Every file that a commit or a manifest lists, however deep."""
    if isinstance(record, StoredFile):
        yield record
    elif is_dataclass(record):
        yield from listed([getattr(record, field.name) for field in fields(record)])
    elif isinstance(record, Mapping):
        yield from listed(list(record.values()))
    elif isinstance(record, list | tuple | set | frozenset):
        for part in record:
            yield from listed(part)


def with_files(record: Any, swap: Callable[[StoredFile], StoredFile]) -> Any:
    """A copy of a record, with each file that it lists swapped."""
    if isinstance(record, StoredFile):
        return swap(record)
    if is_dataclass(record) and not isinstance(record, type):
        parts = {field.name: getattr(record, field.name) for field in fields(record)}
        return replace(record, **with_files(parts, swap))
    if isinstance(record, Mapping):
        return {name: with_files(part, swap) for name, part in record.items()}
    if isinstance(record, list | tuple):
        return type(record)(with_files(part, swap) for part in record)
    return record


def check_listed(files: Files, record: Any) -> None:
    """Name a file that is missing, cut off or swapped.

    A large table's pages wait for a reader, unless reading all the files is quick.
    """
    unique = list(dict.fromkeys(listed(record)))
    whole = sum(file.size for file in unique) <= (LOCAL_BYTES if files.is_local else REMOTE_BYTES)

    def check(file: StoredFile) -> None:
        if whole or file.size <= WHOLE_BYTES or not file.path.endswith(".parquet"):
            files.read_sealed(file.path)
        else:
            files.describe(file.path)

    files.each(check, unique)
