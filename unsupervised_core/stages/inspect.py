"""Find duplicates and outliers, and write the tables `items` and `duplicates`."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.blocks.findings.scene import Chunk, Scene
from unsupervised_core.blocks.findings.search import Search, find
from unsupervised_core.blocks.findings.signatures import sign
from unsupervised_core.blocks.findings.threshold import default_threshold
from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.tasks import compute
from unsupervised_core.store.findings import Findings, Signatures

BUCKET_ROWS = 250_000
BUCKET_BYTES = 64 << 20  # of vectors, which travel with the verdicts on texts


def inspect(context: Context, draft: Draft) -> Draft:
    space, features, items = context.space, draft.features, draft.counts.items
    graph = [it for it in draft.tables.get("neighbors", ()) if it.rows] if items > 1 else []
    signatures = _signatures(context, draft)
    chunks = [
        Chunk(number, segment, assigned, signatures[number].file if signatures else None)
        for number, (segment, assigned) in enumerate(
            zip(draft.segments, draft.assigned, strict=True)
        )
    ]
    vector_bytes = 4 * features.dims * items * (features.layout.kind == "text")
    buckets = ceil(max(items / BUCKET_ROWS, vector_bytes / BUCKET_BYTES))
    scene = Scene(
        space.files,
        space.scratch("findings"),
        features.layout,
        features.metric,
        items,
        len(chunks),
        buckets,
    )
    clusters = space.files.read_table(draft.tables["clusters"][0], ["cluster", "size"])
    sizes = {row["cluster"]: row["size"] for row in clusters.to_pylist()}

    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return compute(tasks, [1] * len(tasks), context.progress, "Inspecting", "tasks")

    def threshold(spacing: float) -> float:
        given = context.plan.job.duplicate_distance
        last = _last_default(context, draft)
        return default_threshold(features, spacing, last) if given is None else given

    folder = space.own("").rstrip("/")
    scene, written = find(scene, Search(run, chunks, graph, sizes, threshold, folder))
    tables = {
        "items": tuple(it.items for it in written),
        "duplicates": tuple(it.duplicates for it in written if it.duplicates),
    }
    findings = Findings(
        duplicate_distance=scene.threshold,
        duplicate_groups=sum(it.groups for it in written),
        duplicates=sum(it.copies for it in written),
        exact_duplicates=sum(it.exact for it in written),
        signatures=signatures,
    )
    return replace(draft, tables={**draft.tables, **tables}, findings=findings)


def _last_default(context: Context, draft: Draft) -> float | None:
    last, features = context.plan.previous, draft.features
    if (
        last is None
        or context.plan.job.refit
        or last.job["duplicate_distance"] is not None
        or (last.features.fingerprint, last.features.metric)
        != (features.fingerprint, features.metric)
    ):
        return None
    return last.findings.duplicate_distance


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
