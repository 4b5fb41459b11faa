"""A store of several segments and shards to predict on, and a person who labels it."""

import shutil

import numpy as np
import pyarrow as pa

import unsupervised_core as uc
from tests.samples import by_id, write_vectors
from unsupervised_core.labels.importing.recording import GIVEN, record_labels
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.transaction import transact
from unsupervised_core.sizes import SIZES

ITEMS, ISLAND = 3000, 30


def _field():
    """Six classes that overlap a little. The last items lie far from all, in the direction of 0."""
    random = np.random.default_rng(0)
    classes = random.integers(6, size=ITEMS)
    vectors = 3.2 * np.eye(6, 10)[classes] + random.normal(size=(ITEMS, 10))
    vectors[-ISLAND:, 0] += 60
    classes[-ISLAND:] = 0
    return vectors.astype(np.float32), np.array(list("abcdef"))[classes]


X, CLASSES = _field()


def field(once, scheduler, folder):
    """A copy of the store of X, whose item i has the id vi."""

    def fill(folder):
        job = {"clusters": 6, "report": False, "scheduler": scheduler}
        with SIZES.override(segment_rows=1000, shard_bytes=1):
            uc.run(
                uc.Job(inputs=write_vectors(folder / "in.parquet", X), out=folder / "store", **job)
            )

    return shutil.copytree(once("field", fill) / "store", folder / "store", symlinks=True)


def give(store, rows, labels):
    """Label the items of these rows. None withdraws a label."""
    given = [
        {"id": f"v{row}", "label": None if it is None else str(it), "origin": "test", "line": line}
        for line, (row, it) in enumerate(zip(rows, labels, strict=True))
    ]
    table = pa.Table.from_pylist(given, GIVEN)
    transact(store, lambda context, work: record_labels(context, work, table))


def predicted(store, column="label"):
    """A column of the predictions, in the order of the ids' numbers."""
    found = by_id(uc.open(store), "predictions", column)
    return np.array([found[id] for id in sorted(found, key=lambda id: int(id[1:]))])


def work_of(store):
    return uc.open(store).commit.section(Work)
