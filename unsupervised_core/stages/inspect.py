"""Find duplicates and outliers, and write the tables `items` and `duplicates`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.blocks.crew import compute
from unsupervised_core.blocks.findings.scene import Chunk, Scene
from unsupervised_core.blocks.findings.search import Search, find
from unsupervised_core.blocks.findings.signatures import sign
from unsupervised_core.blocks.findings.threshold import default_threshold
from unsupervised_core.blocks.tasks import call
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.store.findings import Findings, Signatures
from unsupervised_core.store.manifest import Features, Manifest

BUCKET_ROWS = 250_000
BUCKET_BYTES = 64 << 20  # of vectors, which travel with the verdicts on texts
ONE_TASK_ROWS = 10_000  # Up to here, the steps take less time than scheduling them would.


def inspect(context: Context, draft: Draft) -> Draft:
    space, job, features = context.space, context.plan.job, draft.features
    signatures, last = _signatures(context, draft), context.continued(features, "neighbors")
    clusters = space.files.read_table(draft.tables["clusters"][0], ["cluster", "size"])
    by_default = last and last.job["duplicate_distance"] is None
    last_default = last.findings.duplicate_distance if last and by_default else None
    search = Search(
        chunks=_chunks(draft, signatures, last),
        neighbors=[
            it for it in draft.tables.get("neighbors", ()) if draft.counts.items > 1 and it.rows
        ],
        sizes={row["cluster"]: row["size"] for row in clusters.to_pylist()},
        threshold=partial(_threshold, job.duplicate_distance, features, last_default),
        folder=space.own("").rstrip("/"),
    )
    vector_bytes = 4 * features.dims * draft.counts.items * (features.layout.kind == "text")
    scene = Scene(
        space.files,
        space.scratch("findings"),
        features.layout,
        features.metric,
        items=draft.counts.items,
        segments=len(draft.segments),
        buckets=ceil(max(draft.counts.items / BUCKET_ROWS, vector_bytes / BUCKET_BYTES)),
        last_threshold=last.findings.duplicate_distance if last else None,
    )

    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return compute(tasks, [1] * len(tasks), context.progress, "Inspecting", "tasks")

    if scene.items <= ONE_TASK_ROWS:
        [(threshold, written)] = run([call(find, scene, search)])
    else:
        threshold, written = find(scene, search, run)
    tables = {
        "items": tuple(it.items for it in written),
        "duplicates": tuple(it.duplicates for it in written if it.duplicates),
    }
    findings = Findings(
        duplicate_distance=threshold,
        duplicate_groups=sum(it.groups for it in written),
        duplicates=sum(it.copies for it in written),
        exact_duplicates=sum(it.exact for it in written),
        signatures=signatures,
    )
    return replace(draft, tables={**draft.tables, **tables}, findings=findings)


def _threshold(
    given: float | None, features: Features, last: float | None, spacing: float
) -> float:
    return default_threshold(features, spacing, last) if given is None else given


def _chunks(draft: Draft, signatures: Sequence[Signatures], last: Manifest | None) -> list[Chunk]:
    judged = {}
    if last and not any(it.missing for it in last.findings.signatures):
        judged = dict(zip(last.segments, last.tables["items"], strict=True))
    return [
        Chunk(
            at, segment, assigned, signatures[at].file if signatures else None, judged.get(segment)
        )
        for at, (segment, assigned) in enumerate(zip(draft.segments, draft.assigned, strict=True))
    ]


def _signatures(context: Context, draft: Draft) -> tuple[Signatures, ...]:
    """Each segment's signatures: the last run's where they are whole, else new ones."""
    space, last, layout = context.space, context.plan.previous, draft.features.layout
    if layout.kind != "text" and not (layout.kind == "image" and context.plan.job.neighbors):
        return ()
    known = {}
    if last and last.features.layout.kind == layout.kind:
        known = dict(zip(last.segments, last.findings.signatures, strict=False))
    whole = {old.content: it for old, it in known.items() if not it.missing}
    kept = {it.content: whole[it.content] for it in draft.segments if it.content in whole}
    pending = [segment for segment in draft.segments if segment.content not in kept]
    tasks = []
    for number, segment in enumerate(pending):
        low, high = segment.keys
        donors = [
            it.file for old, it in known.items() if old.keys[0] <= high and low <= old.keys[1]
        ]
        path = space.shared(f"signatures/{number:05d}.parquet")
        tasks.append(sign(space.files, layout, segment, donors, path))
    if tasks:
        rows = [segment.content.rows for segment in pending]
        step = "Comparing spellings" if layout.kind == "text" else "Making thumbnails"
        made = compute(tasks, rows, context.progress, step)
        kept.update(zip((segment.content for segment in pending), made, strict=True))
    return tuple(kept[segment.content] for segment in draft.segments)
