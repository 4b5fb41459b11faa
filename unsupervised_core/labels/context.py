"""What a step of the labelling loop works with, in a nightly run and in a command alike."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.labels.current import keys_within, read_given
from unsupervised_core.labels.records import Work
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, table_version
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Integers, StoredFile

if TYPE_CHECKING:  # `assign` reads labels without importing Dask.
    from unsupervised_core.engine.tasks import Executor


@dataclass(frozen=True)
class LabelSegment:
    """One segment, as a task receives it. All its files but `labels` have one row for each item."""

    files: Files
    number: int
    content: StoredFile
    features: StoredFile
    items: StoredFile
    labels: StoredFile | None
    splits: StoredFile | None
    audit_keys: Integers  # those of the newest audit that may be in this segment

    @classmethod
    def of(cls, files: Files, run: Manifest, work: Work, number: int, audit: Integers) -> Self:
        segment = run.segments[number]
        return cls(
            files,
            number,
            segment.content,
            segment.features,
            run.tables["items"][number],
            work.labels.live[number] if work.labels else None,
            work.splits.live[number] if work.splits else None,
            keys_within(segment, audit),
        )

    @property
    def has_labels(self) -> bool:
        return bool(self.labels and self.labels.rows)

    def read_labels(self) -> pa.Table:
        """Each item's key, label (or null), in_audit, and is_training: whether models learn it.

        Once the store is split, models learn from train alone. A test item's label would otherwise
        spread to its neighbours in train, and flatter any model that is trained on those.
        """
        keys = self.files.read_table(self.items, ["key"])["key"].combine_chunks()
        labels, in_audit = read_given(self.files, self.labels, keys), np.isin(keys, self.audit_keys)
        is_training = np.asarray(labels.is_valid()) & ~in_audit & self.is_in_split("train")
        return pa.table(
            {"key": keys, "label": labels, "in_audit": in_audit, "is_training": is_training}
        )

    def is_in_split(self, *names: str) -> NDArray[np.bool_]:
        """Whether each item is in one of these splits and does not leak. True without splits."""
        if not self.splits:
            return np.ones(self.items.rows, bool)
        rows = self.files.read_table(self.splits, ["split", "leaks"])
        return np.asarray(pc.is_in(rows["split"], pa.array(names))) & ~np.asarray(rows["leaks"])


@dataclass(frozen=True)
class LabelContext:
    """A step takes this and a `Work`, and returns a new `Work`.

    A step is repeated if another writer commits first, so it always writes to fresh paths.
    """

    workspace: Workspace
    manifest: Manifest  # of the current run, or of the one that is about to commit
    executor: "Executor"

    @property
    def files(self) -> Files:
        return self.workspace.files

    @property
    def seed(self) -> int:
        return int(self.manifest.job["seed"])

    @property
    def items_version(self) -> str:
        return table_version(self.manifest.tables["items"])

    def cluster_sizes(self) -> pa.Table:
        parts = self.manifest.tables["clusters"]
        return pa.concat_tables(self.files.read_table(it, ["cluster", "size"]) for it in parts)

    def audit_keys(self, work: Work) -> Integers:
        """The items of the newest audit, in the order in which they were drawn."""
        if not work.audits:
            return np.empty(0, np.int64)
        return np.asarray(self.files.read_table(work.audits.draws[-1], ["key"])["key"])

    def segments(self, work: Work) -> list[LabelSegment]:
        """The run's segments with their share of the work, which must be up to date with them."""
        audit, numbers = self.audit_keys(work), range(len(self.manifest.segments))
        return [LabelSegment.of(self.files, self.manifest, work, it, audit) for it in numbers]
