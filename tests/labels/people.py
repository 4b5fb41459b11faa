"""A person who labels, without a file in between."""

import pyarrow as pa

import unsupervised_core as uc
from tests.samples import by_id
from unsupervised_core.labels.importing.recording import GIVEN, record_labels
from unsupervised_core.labels.transaction import transact
from unsupervised_core.store.commits import current
from unsupervised_core.store.files import Files


def give(store, rows, origin="a.csv", **options):
    """`rows` is labels by id, or a list of rows."""
    if isinstance(rows, dict):
        rows = [{"id": id, "label": label} for id, label in rows.items()]
    rows = [row | {"origin": origin, "line": line} for line, row in enumerate(rows, 2)]
    given = pa.Table.from_pylist(rows, GIVEN)
    return transact(store, lambda context, work: record_labels(context, work, given, **options))


def labels_of(store):
    return by_id(uc.open(store), "labels", "label")


def commit_of(store):
    return current(Files.at(store))
