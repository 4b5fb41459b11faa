"""Reads a column of images: their bytes, or the paths and URLs that lead to them."""

from collections import Counter
from urllib.parse import urlsplit

import pyarrow as pa

from unsupervised_core.job import without_secrets
from unsupervised_core.modalities.content import Contents, StoredHashes
from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.protocol import Partition, RowBatch
from unsupervised_core.sources.records import hash_of
from unsupervised_core.types import Column

# Each outage costs all the retries, so a host with so many in a row is left alone for the batch.
_OUTAGES = 3


class _CircuitBreaker:
    """Fetches from web servers, of which some are always down in a list of scraped addresses."""

    def __init__(self) -> None:
        self._outages: Counter[str] = Counter()

    def read(self, url: str) -> bytes | None:
        """The file's bytes, or None if its web server fails. Other storage fails the run."""
        if not streams.is_web(url):
            return addresses.read_file(url)
        host = urlsplit(url).netloc
        if (outages := self._outages[host]) >= _OUTAGES:
            return None
        self._outages[host] = 0
        try:
            return addresses.read_file(url)
        except streams.OutageError:
            self._outages[host] = outages + 1
            return None


def parse_image_column(
    array: pa.Array,
    rows: RowBatch,
    partition: Partition,
    column: Column,
    stored_hashes: StoredHashes | None,
) -> Contents:
    """An image whose server is down or denies access stays as stored. A new one is a reject."""
    payloads, paths = addresses.image_cells(array)
    found, hashes, faults, is_repeatable = [], [], {}, True
    hosts, unreached = _CircuitBreaker(), {}
    for row, (payload, path) in enumerate(zip(payloads, paths.to_pylist(), strict=True)):
        data, address = payload.as_py(), None
        if data:
            address = addresses.address(
                without_secrets(partition.url), column=column.name, position=int(rows.numbers[row])
            )
        elif not (path and path.strip()):
            faults[row] = "the row has no image"
        else:
            is_repeatable = False  # The image can change while the table stays the same.
            try:
                url = addresses.locate(path, partition, is_named=column.named)
                address = addresses.address(url)
                if (data := hosts.read(url)) is None:
                    unreached[row] = url, "its server is down or out of reach"
            except streams.DeniedError as error:
                unreached[row] = url, streams.cause_of(error)
            except (*streams.READ_ERRORS, ValueError) as error:
                faults[row] = _read_error(path, streams.cause_of(error))
        found.append(address)
        hashes.append(hash_of(data or b""))
    stored = (
        stored_hashes([url for url, _ in unreached.values()]) if stored_hashes and unreached else {}
    )
    for row, (url, cause) in unreached.items():
        if url in stored:
            hashes[row] = stored[url]
        else:
            faults[row] = _read_error(url, cause)
    kept = payloads.cast(pa.large_binary()) if payloads.null_count < len(payloads) else None
    return Contents(pa.array(found, addresses.ADDRESS), hashes, faults, kept, is_repeatable)


def _read_error(path: str, cause: str) -> str:
    return f"{cells.quoted(without_secrets(path))} cannot be read: {cause}"
