"""The labels that a store has already."""

from collections import Counter

import dask
import pyarrow.compute as pc

from unsupervised_core.blocks.tasks import call
from unsupervised_core.store.files import Files
from unsupervised_core.store.work import Work
from unsupervised_core.types import StoredFile


def known_labels(files: Files, work: Work) -> Counter[str]:
    """How many items have each label."""
    live = work.labels.live if work.labels else ()
    total: Counter[str] = Counter()
    for counts in dask.compute(*(call(_count, files, file) for file in live if file.rows)):
        total.update(counts)
    return total


def _count(files: Files, file: StoredFile) -> dict[str, int]:
    counts = pc.value_counts(files.read_table(file, ["label"])["label"])
    return dict(zip(*(it.to_pylist() for it in counts.flatten()), strict=True))
