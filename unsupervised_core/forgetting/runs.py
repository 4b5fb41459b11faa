"""One run without the erased items, as if its input's rows for them had been rejected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.records import Findings
from unsupervised_core.forgetting import clusters
from unsupervised_core.forgetting.clusters import Losses
from unsupervised_core.forgetting.duplicates import Regrouping, regroup
from unsupervised_core.forgetting.index import rewrite_graph
from unsupervised_core.forgetting.tables import Eraser, with_texts, with_values, without_entries
from unsupervised_core.report import highlights
from unsupervised_core.store.manifest import Counts, Manifest, listed_files
from unsupervised_core.store.rejects import forgotten_rejects, write_rejects
from unsupervised_core.types import StoredFile


def rewrite_run(
    eraser: Eraser, manifest: Manifest, losses: Losses, stays: Sequence[bool]
) -> Manifest:
    """Rewrite the files that need more than to lose the items' rows, and mend the counts.

    The result lists the files at their old sizes. `stays` tells which segments have any item left.
    """
    tables = dict(manifest.tables)
    [cluster_file] = tables["clusters"]
    cluster_file = clusters.rewrite_clusters(eraser, losses, cluster_file)
    counts = _counts(manifest.counts, losses)
    rejects = _rejects(eraser, manifest, counts.rows_rejected - manifest.counts.rows_rejected)
    if manifest.page:
        clusters.rewrite_ended(eraser, manifest.page.ended)
        if any(file.path in eraser.journal.written for file in rejects):
            shown = highlights.rejects(eraser.journal, rejects).compute(scheduler="sync")
            eraser.edited(manifest.page.rejects, lambda _: shown)
    tables["rejects"] = rejects
    if not losses.lost:
        return replace(manifest, tables=tables)

    clusters.rewrite_centroids(eraser, losses, manifest.clustering.centroids)
    clusters.rewrite_changes(eraser, losses, tables["changes"][0])
    groups = regroup(eraser, manifest)
    _rewrite_items(eraser, manifest, losses, groups)
    graph = rewrite_graph(eraser, manifest)
    tables |= {name: tuple(compress(tables[name], stays)) for name in ("items", "features")}
    tables |= {"neighbors": graph.tables} if graph.tables else {}
    inertia = pc.sum(eraser.journal.read_table(cluster_file, ["inertia"])["inertia"]).as_py()
    return replace(
        manifest,
        segments=tuple(compress(manifest.segments, stays)),
        tables=tables,
        index=graph.index,
        findings=_findings(eraser, manifest, groups, stays),
        counts=replace(counts, clusters=cluster_file.rows, inertia=inertia),
        # The next run then fills in the examples, names and scores, even if no file has changed.
        listing=replace(manifest.listing, digest=None),
    )


def _counts(counts: Counts, losses: Losses) -> Counts:
    lost, new = losses.lost.total(), losses.lost_new.total()
    # A run with --append does not record which of its older items the input had again.
    read = min(counts.rows_out, max(new, lost - (counts.items - counts.rows_out)))
    embedded = min(counts.rows_embedded, max(new, lost - counts.rows_reused))
    return replace(
        counts,
        rows_out=counts.rows_out - read,
        rows_rejected=counts.rows_rejected + read,
        rows_embedded=counts.rows_embedded - embedded,
        rows_reused=counts.rows_reused - lost + embedded,
        items=counts.items - lost,
        items_new=min(counts.items_new - new, counts.items - lost),
        items_edited=min(counts.items_edited, counts.items - lost),
    )


def _rejects(eraser: Eraser, manifest: Manifest, more: int) -> tuple[StoredFile, ...]:
    [anonymous] = forgotten_rejects(1).to_pylist()

    def edit(rows: pa.Table) -> pa.Table:
        rows = with_values(rows, "id", dict.fromkeys(eraser.targets.ids, anonymous))
        return with_texts(rows, "reason", eraser.traces.redacted)

    path = f"runs/{manifest.run}/rejects/forgotten-{eraser.name}.parquet"
    added = write_rejects(eraser.journal, path, forgotten_rejects(more))
    eraser.done.update({file.path: file for file in added})
    return (*(eraser.edited(file, edit) for file in manifest.tables["rejects"]), *added)


def _rewrite_items(eraser: Eraser, manifest: Manifest, losses: Losses, groups: Regrouping) -> None:
    def edit(rows: pa.Table) -> pa.Table:
        return with_values(groups.of_items(rows), "key", losses.items)

    def without_neighbors(points: pa.Table) -> pa.Table:
        return without_entries(points, eraser.targets.keys, "neighbor_keys", "distances")

    has_updates = losses.items or groups.members or groups.alone
    for file in manifest.tables["items"]:
        eraser.table(file, edit if has_updates else None)
    if page := manifest.page:
        eraser.table(page.items, edit)
        eraser.table(page.duplicates, groups.of_duplicates)
        eraser.table(page.points, without_neighbors)


def _findings(
    eraser: Eraser, manifest: Manifest, groups: Regrouping, stays: Sequence[bool]
) -> Findings:
    kinds: Counter[str] = Counter()
    for old in manifest.tables["duplicates"]:
        file = eraser.table(old, groups.of_duplicates)
        kinds.update(eraser.journal.read_table(file, ["kind"])["kind"].to_pylist())
    # Signatures agree with their segment row for row, and a remaining copy has the same hash.
    signatures = manifest.findings.signatures
    for segment, record in zip(manifest.segments, signatures, strict=False):
        if (found := eraser.hits(segment.content)).any():
            for file in listed_files(record):
                eraser.edited(file, lambda rows, keep=~found: rows.filter(keep))  # type: ignore[misc]
    return replace(
        manifest.findings,
        duplicate_groups=kinds["kept"],
        duplicates=kinds.total() - kinds["kept"],
        exact_duplicates=kinds["exact"],
        signatures=tuple(compress(signatures, stays)),
    )
