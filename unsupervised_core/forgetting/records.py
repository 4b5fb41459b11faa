"""Write every manifest, commit and file that an erasure changes into its journal."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from unsupervised_core.forgetting import clusters
from unsupervised_core.forgetting.fitted import rewrite_features
from unsupervised_core.forgetting.runs import rewrite_run
from unsupervised_core.forgetting.tables import Eraser, with_texts
from unsupervised_core.forgetting.targets import Targets
from unsupervised_core.forgetting.traces import Traces
from unsupervised_core.forgetting.work import private_labels, rewrite_work, without_quotes
from unsupervised_core.labels.records import Work
from unsupervised_core.report.publishing import write_page
from unsupervised_core.store import inventory
from unsupervised_core.store.blocklist import DIGEST_BYTES, Blocklist
from unsupervised_core.store.commits import Commit, overwrite_commit, read_commit
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import SCRATCH, WORK, Files
from unsupervised_core.store.history import record_pruned, redact_failures
from unsupervised_core.store.inventory import StoredRun, is_work
from unsupervised_core.store.manifest import Manifest, listed_files, map_files, write_manifest
from unsupervised_core.store.workspace import RUN_ID, new_id


def rewrite_store(files: Files, journal: Journal, targets: Targets, seen: Commit) -> Commit:
    """Return the commit `seen` as it must be once the journal counts."""
    traces, blocklist = Traces(files, targets), _blocklist(seen, targets)
    eraser = Eraser(files, journal, targets, traces, blocklist, new_id(datetime.now(UTC)))
    labels, lost = private_labels(eraser, seen.work), dict[str, Counter[int]]()
    before: set[str] = set()
    after: set[str] = set()
    for run in inventory.stored_runs(files, oldest_first=True):
        for file in (it for commit in run.commits for it in commit.tables.get("names", ())):
            eraser.edited(file, lambda rows: with_texts(rows, "name", eraser.traces.without_ids))
        new = _of_kept_run(eraser, run, labels, lost) or _of_pruned_run(eraser, run, labels)
        for old, record in zip(
            (run.manifest, *run.commits), (new.manifest, *new.commits), strict=True
        ):
            if record and record != old:
                (overwrite_commit if isinstance(record, Commit) else write_manifest)(
                    journal, record
                )
        before |= run.paths
        after |= new.paths
    redact_failures(journal, eraser.traces.redacted_error)
    journal.removed.update(before - after, inventory.leftovers(files, before))
    return _with_erasure(eraser, read_commit(journal, seen.number))


def _of_kept_run(
    eraser: Eraser, run: StoredRun, labels: Collection[str], lost: dict[str, Counter[int]]
) -> StoredRun | None:
    """None if the run is pruned, or has no item left. `lost` collects each run's losses."""
    if (old := run.manifest) is None:
        return None
    stays = [not eraser.hits(segment.content).all() for segment in old.segments]
    if not any(stays):
        record_pruned(eraser.journal, run.commits[0], old)
        return None
    features = rewrite_features(eraser, old)
    losses = clusters.find_losses(eraser, old)
    lost[old.run] = losses.lost
    if losses.lost:
        clusters.rewrite_sizes(eraser, lost, old.tables["sizes"][0])
    job = eraser.blocklist.hiding_inputs(old.job, old.features.layout)
    new = replace(rewrite_run(eraser, old, losses, stays), features=features, job=job)
    items = new.tables["items"]
    new = replace(new, work=rewrite_work(eraser, old.work, labels, items, stays))
    new = _with_page(eraser, old, map_files(new, eraser.table))

    def follow(commit: Commit) -> Commit:
        work = rewrite_work(eraser, commit.work, labels, items, stays)
        named = (clusters.rewrite_clusters(eraser, losses, it) for it in commit.tables["clusters"])
        tables = {**commit.tables, **new.tables, "clusters": tuple(named), **work.tables}
        tables = {name: tables[name] for name in commit.tables}
        return replace(commit, tables=map_files(tables, eraser.table), work=work)

    return StoredRun(new, tuple(map(follow, run.commits)))


def _of_pruned_run(eraser: Eraser, run: StoredRun, labels: Collection[str]) -> StoredRun:
    def follow(commit: Commit) -> Commit:
        commit = replace(commit, work=without_quotes(eraser, commit.work, labels))
        new: Commit = map_files(commit, lambda it: eraser.table(it) if is_work(it.path) else it)
        return new

    return StoredRun(None, tuple(map(follow, run.commits)))


def _with_page(eraser: Eraser, old: Manifest, new: Manifest) -> Manifest:
    """Render the page again if anything that it shows has changed."""
    if new.page is None:
        return new
    if not new.page.points.rows:  # `report` then draws a map when it is asked to.
        return replace(new, page=None)
    shown = [replace(new, work=Work()), new.work.predictions]
    has_changed = any(file.path in eraser.journal.written for file in listed_files(shown))
    if has_changed or (new.features, new.job) != (old.features, old.job):
        return write_page(eraser.journal, new)
    return new


def _blocklist(commit: Commit, targets: Targets) -> Blocklist:
    record = commit.work.forgotten
    assert record
    salted = Blocklist(bytes.fromhex(record.salt))
    digests = map(salted.digest, targets.ids | targets.hashes)
    return replace(salted, digests=frozenset([*digests, *map(bytes.fromhex, record.pending)]))


def _with_erasure(eraser: Eraser, commit: Commit) -> Commit:
    record = commit.work.forgotten
    assert record
    digests = pa.array(sorted(eraser.blocklist.digests), pa.binary(DIGEST_BYTES))
    table = pa.table({"digest": digests})
    file = eraser.journal.write_table(f"{WORK}/{eraser.name}/forgotten.parquet", table)
    record = replace(
        record,
        digests=(*record.digests, file),
        journal=eraser.journal.folder,
        stopped=tuple(filter(RUN_ID.fullmatch, eraser.files.names(SCRATCH))),
    )
    return replace(commit, work=replace(commit.work, forgotten=record))
