"""What a run records about its input, so that the next need not read the same data again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

SCHEMA = pa.schema({"stamp": pa.binary(16), "hash": pa.binary(16)})


@dataclass(frozen=True)
class Listing:
    SECTION: ClassVar[str] = "listing"

    digest: str | None = None  # the input's snapshot, if it covers all that was read
    images: StoredFile | None = (
        None  # each image file's version (`stamp`), and the hash of its bytes
    )


def write_hashes(files: Files, path: str, hashes: Mapping[bytes, bytes]) -> StoredFile | None:
    if not hashes:
        return None
    return files.write_table(path, pa.table([list(hashes), list(hashes.values())], schema=SCHEMA))


def read_hashes(files: Files, listing: Listing) -> dict[bytes, bytes]:
    table = files.read_table(listing.images) if listing.images else SCHEMA.empty_table()
    return dict(zip(table["stamp"].to_pylist(), table["hash"].to_pylist(), strict=True))
