"""Find the near duplicates that must share a split."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.duplicates.stage import run_search, scene_of
from unsupervised_core.duplicates.tasks.inputs import Chunk
from unsupervised_core.duplicates.tasks.links import find_links
from unsupervised_core.duplicates.tasks.search import Search
from unsupervised_core.engine.shuffle import bucket_count
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, StoredFile


def find_near_duplicates(
    workspace: Workspace, manifest: Manifest, progress: Progress, compared: Collection[str]
) -> tuple[list[StoredFile], list[Delayed]]:
    """Return each segment's items with their groups, and tasks for the links between groups."""
    findings, items = manifest.section(Findings), list(manifest.tables["items"])
    name, threshold = f"links-{secrets.token_hex(4)}", findings.duplicate_distance
    columns = replace(findings.columns, compared=())
    scene = scene_of(workspace, name, manifest.features, manifest.segments, columns)
    scene = replace(scene, strict=False, threshold=threshold, last_threshold=threshold)
    fresh = {at for at, it in enumerate(manifest.segments) if it.features.path not in compared}
    chunks = [
        Chunk(
            at,
            segment,
            items[at],
            findings.signatures[at].file if findings.signatures else None,
            earlier=() if at in fresh else ((segment.content, items[at]),),
        )
        for at, segment in enumerate(manifest.segments)
    ]
    graph = [it for it in manifest.tables.get("neighbors", ()) if it.rows and scene.items > 1]
    strict = modality_of(scene.layout).matcher(workspace.files, **vars(findings.columns))
    if strict.same_as_strict or not findings.rules:
        has_near = findings.duplicates > findings.exact_duplicates
    else:
        search = Search(chunks, graph, None, partial(_fixed, threshold), scene.folder)
        written = run_search(scene, search, progress, "Finding near duplicates")[1]
        items, has_near = [it.items for it in written], any(it.copies > it.exact for it in written)
    if not (has_near and fresh and graph):
        return items, []

    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return Executor(progress).compute(tasks, "Comparing groups", unit="tasks")

    chunks = [replace(it, assigned=items[it.number]) for it in chunks]
    scene = replace(scene, buckets=bucket_count(scene.items))
    return items, find_links(scene, chunks, graph, fresh, run)


def _fixed(threshold: float, spacing: float) -> float:
    return threshold
