"""Tell which segments may hold some ids, by the Bloom filters in their Parquet files.

No checksum covers a filter alone, and files of format 1 have none. So this only says where to look
first, and an id that is not found there must still be looked for in the other segments.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb
import pyarrow as pa

from unsupervised_core.engine.sql import query
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment

_MAX_IDS = 3  # Probing a file for more takes longer than reading its ids.


def likely_segments(
    files: Files, segments: Sequence[Segment], ids: pa.Array
) -> tuple[list[int], list[int]]:
    """The numbers of the segments to search first, and those of the others."""
    paths = [files.url(it.content.path) for it in segments]
    likely = set(paths)
    # In an object store, a request for a filter costs as much as one for the ids.
    if files.is_local and len(ids) <= _MAX_IDS and len(segments) > 1:
        sql = """
            select file_name from parquet_bloom_probe($paths, 'id', $id)
            where not bloom_filter_excludes
            """
        with suppress(duckdb.Error):  # Reading a damaged file will say what is wrong with it.
            probed = (query(sql, {"paths": paths, "id": it})[0] for it in ids.to_pylist())
            likely = {path for found in probed for path in found.to_pylist()}
    first = [at for at, path in enumerate(paths) if path in likely]
    return first, [at for at, path in enumerate(paths) if path not in likely]
