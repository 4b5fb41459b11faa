"""Make a run's manifest from its draft."""

import platform
from dataclasses import replace
from importlib.metadata import version

from unsupervised_core.context import Context, Draft
from unsupervised_core.store import rejects
from unsupervised_core.store.manifest import Manifest

LIBRARIES = ("unsupervised", "dask", "numba", "numpy", "onnxruntime", "pillow", "pyarrow")


def manifest_of(context: Context, draft: Draft) -> Manifest:
    """The run as it would be committed now."""
    plan, space, last = context.plan, context.space, context.plan.previous
    rejected = draft.rejects + draft.repeats or (
        space.files.write_table(space.own("rejects/none.parquet"), rejects.SCHEMA.empty_table()),
    )
    counts = replace(draft.counts, rows_rejected=sum(file.rows for file in rejected))
    items = sum(file.rows for file in draft.tables["items"])
    if counts.rows_in != counts.rows_out + counts.rows_rejected or counts.items != items:
        raise AssertionError(f"Rows went missing, so nothing was committed: {counts}")
    assert draft.clustering
    assert draft.index
    return Manifest(
        run=space.run,
        builds_on=last.run if last else None,
        started=space.started,
        changed=last.changed if last and not counts.items_changed else space.started,
        job=plan.recorded_job,
        versions={"python": platform.python_version()} | {it: version(it) for it in LIBRARIES},
        listing=draft.listing,
        features=draft.features,
        segments=draft.segments,
        clustering=draft.clustering,
        index=draft.index,
        findings=draft.findings,
        page=draft.page,
        tables={
            **draft.tables,
            "features": tuple(segment.features for segment in draft.segments),
            "rejects": rejected,
        },
        work=draft.work,
        next_key=draft.next_key,
        counts=counts,
        seconds=draft.seconds,
    )
