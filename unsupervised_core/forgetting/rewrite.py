"""Write every file, manifest and commit that an erasure changes into its journal.

Each run becomes what it would have been if its input's rows for the items had been rejected.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.clustering import erase as clusters
from unsupervised_core.clustering.erase import ClusterLosses
from unsupervised_core.duplicates.erase import erase_from_findings, regroup
from unsupervised_core.features.erase import erase_from_features
from unsupervised_core.ingest.records import Listing
from unsupervised_core.labels.erase import erase_from_work, private_labels, without_mentions
from unsupervised_core.labels.records import Work
from unsupervised_core.neighbors.erase import IndexEraser
from unsupervised_core.profiles.erase import erase_from_profiles
from unsupervised_core.report import highlights
from unsupervised_core.report.records import Page
from unsupervised_core.report.render import write_page
from unsupervised_core.store import inventory
from unsupervised_core.store.blocklist import DIGEST_BYTES, Blocklist, ErasureRecord
from unsupervised_core.store.commits import Commit, overwrite_commit, read_commit
from unsupervised_core.store.eraser import (
    ErasedItems,
    Eraser,
    with_texts,
    with_values,
    without_entries,
)
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import SCRATCH, WORK, Files
from unsupervised_core.store.history import record_pruned, redact_failures
from unsupervised_core.store.inventory import StoredRun, is_work
from unsupervised_core.store.manifest import (
    Counts,
    Manifest,
    listed_files,
    map_files,
    write_manifest,
)
from unsupervised_core.store.rejects import forgotten_rejects, write_rejects
from unsupervised_core.store.workspace import RUN_ID, new_id
from unsupervised_core.trends.erase import erase_from_trends
from unsupervised_core.types import StoredFile


def rewrite_store(files: Files, journal: Journal, items: ErasedItems, seen: Commit) -> Commit:
    """Fill the journal, and return the commit `seen` as it must be to put the journal in force."""
    record = seen.forgotten
    assert record
    eraser = Eraser(files, journal, items, new_id(datetime.now(UTC)))
    blocklist = _blocklist(record, items)
    rewriter = _RunRewriter(eraser, blocklist, seen.section(Work))
    before: set[str] = set()
    after: set[str] = set()
    for old in inventory.stored_runs(files, oldest_first=True):
        new = rewriter.rewrite(old)
        if new.manifest and new.manifest != old.manifest:
            write_manifest(journal, new.manifest)
        for old_commit, commit in zip(old.commits, new.commits, strict=True):
            if commit != old_commit:
                overwrite_commit(journal, commit)
        before |= old.paths
        after |= new.paths
    redact_failures(journal, eraser.strings.redacted_error)
    journal.removed.update(before - after, inventory.leftovers(files, before))

    digests = pa.table({"digest": pa.array(sorted(blocklist.digests), pa.binary(DIGEST_BYTES))})
    file = journal.write_table(f"{WORK}/{eraser.name}/forgotten.parquet", digests)
    stopped = tuple(filter(RUN_ID.fullmatch, files.names(SCRATCH)))
    record = replace(
        record, digests=(*record.digests, file), journal=journal.folder, stopped=stopped
    )
    return read_commit(journal, seen.number).with_forgotten(record)


def _blocklist(record: ErasureRecord, items: ErasedItems) -> Blocklist:
    pending = Blocklist.of_pending(record)
    return replace(
        pending, digests=pending.digests.union(map(pending.digest, items.ids | items.hashes))
    )


class _RunRewriter:
    """Erases the items from one run after another, oldest first."""

    def __init__(self, eraser: Eraser, blocklist: Blocklist, newest: Work) -> None:
        self._eraser, self._blocklist = eraser, blocklist
        self._labels = private_labels(eraser, newest)
        self._index = IndexEraser(eraser)
        self._lost_by_run: dict[str, Counter[int]] = {}

    def rewrite(self, run: StoredRun) -> StoredRun:
        eraser, old = self._eraser, run.manifest
        for file in (it for commit in run.commits for it in commit.tables.get("names", ())):
            eraser.rewrite(file, lambda rows: with_texts(rows, "name", eraser.strings.without_ids))
        kept = [not eraser.mask(it.content).all() for it in old.segments] if old else []
        if not (old and any(kept)):
            if old:  # It has no item left.
                record_pruned(eraser.after, run.commits[0], old)
            return StoredRun(None, tuple(map(self._pruned_commit, run.commits)))

        losses = clusters.find_losses(eraser, old)
        new = self._manifest(old, losses, kept)

        def rewritten(commit: Commit) -> Commit:
            work = erase_from_work(
                eraser, commit.section(Work), self._labels, new.tables["items"], kept
            )
            named = (
                clusters.rewrite_clusters(eraser, losses, it) for it in commit.tables["clusters"]
            )
            tables = {**commit.tables, **new.tables, "clusters": tuple(named), **work.tables}
            tables = map_files({name: tables[name] for name in commit.tables}, eraser.without_items)
            return replace(commit, tables=tables).with_sections(work)

        return StoredRun(new, tuple(map(rewritten, run.commits)))

    def _pruned_commit(self, commit: Commit) -> Commit:
        """Of a pruned run's files, only people's work is left."""
        eraser = self._eraser
        commit = commit.with_sections(without_mentions(eraser, commit.section(Work), self._labels))
        return map_files(commit, lambda it: eraser.without_items(it) if is_work(it.path) else it)

    def _manifest(self, old: Manifest, losses: ClusterLosses, kept: Sequence[bool]) -> Manifest:
        """`kept` tells which segments have any item left."""
        eraser, counts = self._eraser, _counts(old.counts, losses)
        clusters.rewrite_clusters(eraser, losses, old.tables["clusters"][0])
        rejects = _rejects(eraser, old, counts.rows_rejected - old.counts.rows_rejected)
        new = replace(
            old,
            features=erase_from_features(eraser, old),
            job=self._blocklist.hiding_inputs(old.job, old.features.layout),
            tables={**old.tables, "rejects": rejects},
            counts=counts,
        )
        if page := old.optional_section(Page):
            clusters.rewrite_ended(eraser, page.ended)
            if any(file.path in eraser.after.written for file in rejects):
                shown = highlights.rejects(eraser.after, rejects).compute(scheduler="sync")
                eraser.rewrite(page.rejects, lambda _: shown)
        if losses.lost:
            new = self._without_members(new, losses, kept)
            _recount(eraser, old, new)
        work = erase_from_work(eraser, old.section(Work), self._labels, new.tables["items"], kept)
        # Every table that was not rewritten above only loses the items' rows.
        new = map_files(new.with_sections(work), eraser.without_items)
        return _with_fresh_report(eraser, old, new)

    def _without_members(
        self, run: Manifest, losses: ClusterLosses, kept: Sequence[bool]
    ) -> Manifest:
        """Mend the clusters, the duplicate groups and the index of a run that held some items."""
        eraser, groups = self._eraser, regroup(self._eraser, run)
        self._lost_by_run[run.run] = losses.lost
        clusters.erase_from_clustering(eraser, run, losses, self._lost_by_run)

        def edit_items(rows: pa.Table) -> pa.Table:
            return with_values(groups.edit_items(rows), "key", losses.items)

        def edit_points(points: pa.Table) -> pa.Table:
            return without_entries(points, eraser.items.keys, "neighbor_keys", "distances")

        has_updates = losses.items or groups.members or groups.alone
        for file in run.tables["items"]:
            eraser.without_items(file, edit_items if has_updates else None)
        if page := run.optional_section(Page):
            eraser.without_items(page.items, edit_items)
            eraser.without_items(page.duplicates, groups.edit_duplicates)
            eraser.without_items(page.points, edit_points)

        segments = tuple(compress(run.segments, kept))
        graph = self._index.erase(run, map_files(segments, eraser.without_items))
        tables = {name: tuple(compress(run.tables[name], kept)) for name in ("items", "features")}
        tables |= {"neighbors": graph.tables} if graph.tables else {}
        cluster_file = eraser.rewritten[run.tables["clusters"][0].path]
        inertia = pc.sum(eraser.after.read_table(cluster_file, ["inertia"])["inertia"]).as_py()
        return replace(
            run,
            segments=segments,
            tables={**run.tables, **tables},
            counts=replace(run.counts, clusters=cluster_file.rows, inertia=inertia),
        ).with_sections(
            graph.index,
            erase_from_findings(eraser, run, groups, kept),
            # The next run then refreshes the examples, names and scores, even if no file changes.
            replace(run.section(Listing), digest=None),
        )


def _recount(eraser: Eraser, old: Manifest, new: Manifest) -> None:
    """Rewrite the tables that sum up the items of each cluster."""
    listed = new.segments, {name: new.tables[name] for name in ("items", "clusters")}
    segments, tables = map_files(listed, eraser.without_items)
    new = replace(new, segments=segments, tables={**new.tables, **tables})
    sizes = eraser.after.read_table(tables["clusters"][0], ["cluster", "size"])
    erase_from_trends(eraser, old, new, sizes["cluster"].to_numpy())
    erase_from_profiles(eraser, new, sizes)


def _counts(counts: Counts, losses: ClusterLosses) -> Counts:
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
    """Make the items' old rejects anonymous, and add `more` for the rows that became items."""
    [anonymous] = forgotten_rejects(1).to_pylist()

    def edit(rows: pa.Table) -> pa.Table:
        rows = with_values(rows, "id", dict.fromkeys(eraser.items.ids, anonymous))
        return with_texts(rows, "reason", eraser.strings.redacted)

    path = f"runs/{manifest.run}/rejects/forgotten-{eraser.name}.parquet"
    added = write_rejects(eraser.after, path, forgotten_rejects(more))
    eraser.rewritten.update({file.path: file for file in added})
    return (*(eraser.rewrite(file, edit) for file in manifest.tables["rejects"]), *added)


def _with_fresh_report(eraser: Eraser, old: Manifest, new: Manifest) -> Manifest:
    """Render the report again if anything that it shows has changed."""
    if not (page := new.optional_section(Page)):
        return new
    if not page.points.rows:  # `unsupervised report` then draws a new map.
        return new.without_section(Page)
    shown = [new.without_section(Work), new.section(Work).predictions]
    has_changed = any(file.path in eraser.after.written for file in listed_files(shown))
    if has_changed or (new.features, new.job) != (old.features, old.job):
        return write_page(eraser.after, new)
    return new
