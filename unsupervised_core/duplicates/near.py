"""Find the near duplicates that must share a split.

A run's own groups hold only copies, but two items can leak between splits without being copies. So
the search is repeated with the modality's looser test, which every copy passes too.
"""

import secrets
from collections.abc import Collection
from dataclasses import replace

from dask.delayed import Delayed

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.duplicates.stage import plan_search, run_search
from unsupervised_core.duplicates.tasks.links import find_links
from unsupervised_core.duplicates.tasks.search import EarlierFiles
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, StoredFile


def find_near_duplicates(
    workspace: Workspace, manifest: Manifest, progress: Progress, compared: Collection[str]
) -> tuple[list[StoredFile], list[Delayed]]:
    """Return each segment's items with their groups, and tasks for the links between groups.

    The items have `id`, `cluster`, `key`, `duplicate_group` and `keep`. A link has the keys `a` and
    `b`, and their groups `a_group` and `b_group`. `compared` holds the paths of the features that
    an earlier split has searched at this threshold. Pairs within those are not reported again.
    """
    findings, items = manifest.section(Findings), manifest.tables["items"]
    files, layout = workspace.files, manifest.features.layout
    earlier = {
        segment: (EarlierFiles(segment.content, file),)
        for segment, file in zip(manifest.segments, items, strict=True)
        if segment.features.path in compared
    }
    folder, executor = workspace.scratch_path(f"links-{secrets.token_hex(4)}"), Executor(progress)
    # Rows with equal features share a split, whatever their other cells.
    loose = replace(findings, columns=replace(findings.columns, compared=()))
    runner = plan_search(files, folder, executor, manifest, items, loose, earlier, strict=False)

    strict = modality_of(layout).matcher(files, **vars(findings.columns))
    if strict.same_as_strict or not findings.rules:  # Then the run itself used the looser test.
        has_near = findings.duplicates > findings.exact_duplicates
    else:
        written = run_search(runner, "Finding near duplicates", folder)
        items, has_near = tuple(it.items for it in written), any(it.kinds["near"] for it in written)
    # An exact copy is near nothing that its original isn't near, so it adds no link.
    if not (has_near and runner.graph and len(earlier) < len(items)):
        return list(items), []
    segments = [replace(it, items=items[it.number]) for it in runner.segments]
    return list(items), find_links(replace(runner, segments=segments, step="Comparing groups"))
