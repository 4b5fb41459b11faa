"""What a store has already, of labels and of ids."""

from collections import Counter
from collections.abc import Collection

import dask
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.tasks import call, share
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.work import Work
from unsupervised_core.types import StoredFile


def known_labels(files: Files, work: Work) -> Counter[str]:
    """How many items have each label."""
    live = work.labels.live if work.labels else ()
    total: Counter[str] = Counter()
    for counts in dask.compute(*(call(_count, files, file) for file in live if file.rows)):
        total.update(counts)
    return total


def known_ids(files: Files, manifest: Manifest, ids: Collection[str]) -> set[str]:
    """Those of the ids that an item has."""
    if not ids:
        return set()
    wanted = share(pa.array(list(ids), pa.string()))
    found = dask.compute(*(call(_among, files, it, wanted) for it in manifest.tables["items"]))
    return set().union(*found)


def labelled_as(files: Files, work: Work, labels: Collection[str]) -> list[pa.Table]:
    """The id, label and key of the items that have one of these labels."""
    live = work.labels.live if work.labels and labels else ()
    wanted = share(pa.array(list(labels), pa.string()))
    return list(dask.compute(*(call(_having, files, it, wanted) for it in live if it.rows)))


def counts_of(labels: pa.ChunkedArray) -> Counter[str]:
    values, counts = pc.value_counts(labels.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _among(files: Files, items: StoredFile, wanted: pa.Array) -> list[str]:
    ids = files.read_table(items, ["id"])["id"]
    return list(ids.filter(pc.is_in(ids, wanted)).to_pylist())


def _having(files: Files, live: StoredFile, wanted: pa.Array) -> pa.Table:
    rows = files.read_table(live, ["id", "label", "key"])
    return rows.filter(pc.is_in(rows["label"], wanted))


def _count(files: Files, file: StoredFile) -> Counter[str]:
    return counts_of(files.read_table(file, ["label"])["label"])
