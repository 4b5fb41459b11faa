"""Find the near duplicates that must share a split.

A run's own groups hold only copies, but two items can leak between splits without being copies. So
the search is repeated with the modality's looser test, which every copy passes too.

On a night that only adds items to the neighbour graph, both the search and that for links between
its groups start from the new items' lists, and read no other.
"""

import secrets
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.duplicates.stage import files_by_segment, plan_search, run_search
from unsupervised_core.duplicates.tasks.links import find_links, narrow_links
from unsupervised_core.duplicates.tasks.search import Scope, SearchRunner
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.modalities import modality_of
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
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
        segment: (own,)
        for segment, own in files_by_segment(manifest).items()
        if segment.features.path in compared
    }
    folder, executor = workspace.scratch_path(f"links-{secrets.token_hex(4)}"), Executor(progress)
    # Rows with equal features share a split, whatever their other cells.
    loose = replace(findings, columns=replace(findings.columns, compared=()))
    runner = plan_search(files, folder, executor, manifest, items, loose, earlier, strict=False)
    whole, runner = runner, _with_new_items_only(runner, manifest)

    strict = modality_of(layout).matcher(files, **vars(findings.columns))
    if strict.same_as_strict or not findings.rules:  # Then the run itself used the looser test.
        has_near = findings.duplicates > findings.exact_duplicates
    else:
        written = run_search(runner, "Finding near duplicates", folder)
        items = tuple(it.items for it in written)
        # A partial search counts only the changes.
        has_near = bool(runner.search.scope) or any(it.kinds["near"] for it in written)
    # An exact copy is near nothing that its original isn't near, so it adds no link.
    if not (has_near and runner.graph and len(earlier) < len(items)):
        return list(items), []
    if runner.search.scope:
        runner = narrow_links(runner, [it.keys for it in manifest.segments]) or whole
    segments = [replace(it, items=items[it.number]) for it in runner.segments]
    runner = replace(runner, segments=segments, step="Comparing groups")
    return list(items), find_links(runner) if segments else []


def _with_new_items_only(runner: SearchRunner, manifest: Manifest) -> SearchRunner:
    """Make the search partial, if only the latest items are left to compare."""
    files, new = runner.search.files, [it for it in runner.segments if not it.earlier]
    old_keys = [manifest.segments[it.number].keys[1] for it in runner.segments if it.earlier]
    if not (runner.older and new and old_keys):
        return runner
    first_key = min(manifest.segments[it.number].keys[0] for it in new)
    if first_key < max(old_keys) or sum(it.content.rows for it in new) > SIZES.bucket_rows:
        return runner
    # The run may have found copies that the new items' lists do not show.
    groups = [files.read_table(it.items, ["duplicate_group"])[0].drop_null() for it in new]
    scope = Scope(first_key, np.unique(np.concatenate([it.to_numpy() for it in groups])))
    graph = [it for it in runner.graph if _greatest_key(files, it) >= first_key]
    return replace(runner, search=replace(runner.search, scope=scope), graph=graph)


def _greatest_key(files: Files, file: StoredFile) -> int:
    with files.parquet(file) as parquet:
        column, footer = parquet.schema.names.index("key"), parquet.metadata
    groups = map(footer.row_group, range(footer.num_row_groups))
    return int(max(it.column(column).statistics.max for it in groups))
