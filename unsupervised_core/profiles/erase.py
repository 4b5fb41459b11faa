"""Profile a run again without the erased items, since a median or a category may be theirs."""

import pyarrow as pa

from unsupervised_core.profiles.tasks import profile
from unsupervised_core.store.eraser import Eraser
from unsupervised_core.store.manifest import Manifest


def erase_from_profiles(eraser: Eraser, new: Manifest, clusters: pa.Table) -> None:
    """`new` lists the rewritten segments and items, and `clusters` has the remaining sizes."""
    if columns := new.features.layout.profiled:
        task = profile(eraser.after, columns, clusters, new.segments, new.tables["items"])
        eraser.rewrite(new.tables["profiles"][0], lambda _: task.compute(scheduler="sync"))
