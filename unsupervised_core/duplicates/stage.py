"""Find duplicates and outliers, and write the tables `items` and `duplicates`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.context import Context, Draft
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.duplicates.tasks.search import Search, find
from unsupervised_core.duplicates.tasks.signatures import sign
from unsupervised_core.duplicates.tasks.writing import Written
from unsupervised_core.duplicates.threshold import default_threshold, small_threshold
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.modalities.table import copies as cells
from unsupervised_core.store.findings import RULES, Columns, Findings, Signatures
from unsupervised_core.store.manifest import Features, Manifest, Segment
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, StoredFile

BUCKET_ROWS = 250_000
BUCKET_BYTES = 64 << 20  # of vectors, which travel with the verdicts where `forms_vary`
ONE_TASK_ROWS = 10_000  # Up to here, the steps take less time than scheduling them would.


def inspect(context: Context, draft: Draft) -> Draft:
    space, job, features = context.space, context.plan.job, draft.features
    signatures, last = _signatures(context, draft), context.continued(features, "neighbors")
    clusters = space.files.read_table(draft.tables["clusters"][0], ["cluster", "size"])
    by_default = last and last.job["duplicate_distance"] is None
    last_default = last.findings.duplicate_distance if last and by_default else None
    columns = _columns(context, draft)
    if last and (last.findings.rules, last.findings.columns) != (RULES, columns):
        last = None
    scene = replace(
        scene_of(space, "findings", features, draft.segments, columns),
        last_threshold=last.findings.duplicate_distance if last else None,
    )
    search = Search(
        chunks=_chunks(draft, signatures, last),
        neighbors=[
            it for it in draft.tables.get("neighbors", ()) if draft.counts.items > 1 and it.rows
        ],
        sizes={row["cluster"]: row["size"] for row in clusters.to_pylist()},
        threshold=partial(_threshold, job.duplicate_distance, features, last_default),
        folder=space.own("").rstrip("/"),
        all_distinct=cells.ids_count(features.layout),
    )
    threshold, written = run_search(scene, search, context.progress, "Inspecting")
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
        rules=RULES,
        columns=columns,
    )
    return replace(draft, tables={**draft.tables, **tables}, findings=findings)


def scene_of(
    space: Workspace, name: str, features: Features, segments: Sequence[Segment], columns: Columns
) -> Scene:
    """The scene of a search for copies, whose files go to the scratch folder `name`."""
    items = sum(segment.content.rows for segment in segments)
    scene = Scene(
        space.files,
        space.scratch(name),
        features.layout,
        features.metric,
        items=items,
        segments=len(segments),
        buckets=1,
        columns=columns,
        small_threshold=small_threshold(features),
    )
    vector_bytes = 4 * features.dims * items * scene.forms_vary
    return replace(scene, buckets=ceil(max(items / BUCKET_ROWS, vector_bytes / BUCKET_BYTES)))


def run_search(
    scene: Scene, search: Search, progress: Progress, step: str
) -> tuple[float, list[Written]]:
    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return compute(tasks, [1] * len(tasks), progress, step, "tasks")

    return (
        run([call(find, scene, search)])[0]
        if scene.items <= ONE_TASK_ROWS
        else find(scene, search, run)
    )


def _threshold(
    given: float | None, features: Features, last: float | None, spacing: float
) -> float:
    return default_threshold(features, spacing, last) if given is None else given


def _columns(context: Context, draft: Draft) -> Columns:
    files, layout = context.space.files, draft.features.layout
    if layout.kind in ("text", "image") or not layout.columns:
        return Columns()
    rows = [segment.content.rows for segment in draft.segments]
    tasks = [call(cells.vote, files, layout, it.content, sum(rows)) for it in draft.segments]
    return cells.choose_columns(layout, compute(tasks, rows, context.progress, "Reading columns"))


def _chunks(draft: Draft, signatures: Sequence[Signatures], last: Manifest | None) -> list[Chunk]:
    judged = dict(zip(last.segments, last.tables["items"], strict=True)) if last else {}
    if last:
        for segment, it in zip(last.segments, last.findings.signatures, strict=False):
            if it.missing:
                del judged[segment]
    listed = set(draft.segments)
    changed = {old: items for old, items in judged.items() if old not in listed}

    def earlier(segment: Segment) -> tuple[tuple[StoredFile, StoredFile], ...]:
        if segment in judged:
            return ((segment.content, judged[segment]),)
        return tuple((old.content, it) for old, it in changed.items() if _overlap(old, segment))

    return [
        Chunk(at, segment, assigned, signatures[at].file if signatures else None, earlier(segment))
        for at, (segment, assigned) in enumerate(zip(draft.segments, draft.assigned, strict=True))
    ]


def _overlap(one: Segment, other: Segment) -> bool:
    return one.keys[0] <= other.keys[1] and other.keys[0] <= one.keys[1]


def _signatures(context: Context, draft: Draft) -> tuple[Signatures, ...]:
    """Each segment's signatures: the last run's where they are whole, else new ones."""
    space, last, layout = context.space, context.plan.previous, draft.features.layout
    if layout.kind != "text" and not (layout.kind == "image" and context.plan.job.neighbors):
        return ()
    known = {}
    if last and last.features.layout.kind == layout.kind and last.findings.rules == RULES:
        known = dict(zip(last.segments, last.findings.signatures, strict=False))
    whole = {old.content: it for old, it in known.items() if not it.missing}
    kept = {it.content: whole[it.content] for it in draft.segments if it.content in whole}
    pending = [segment for segment in draft.segments if segment.content not in kept]
    tasks = []
    for number, segment in enumerate(pending):
        donors = [it.file for old, it in known.items() if _overlap(old, segment)]
        path = space.shared(f"signatures/{number:05d}.parquet")
        tasks.append(sign(space, layout, segment, donors, path))
    if tasks:
        rows = [segment.content.rows for segment in pending]
        step = "Comparing spellings" if layout.kind == "text" else "Making thumbnails"
        made = compute(tasks, rows, context.progress, step)
        kept.update(zip((segment.content for segment in pending), made, strict=True))
    return tuple(kept[segment.content] for segment in draft.segments)
