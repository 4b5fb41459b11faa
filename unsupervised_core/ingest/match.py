"""The stage `match`: give the input's rows their ids, permanent keys and reusable vectors.

A part is a stored segment or a batch of the input. Each part's entries are shuffled by id, then by
content, and at last back to their part, where one task writes what became of its rows.
"""

from collections import Counter
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from unsupervised_core.context import Context, MatchedPart, RunState, StagedBatch
from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.ingest import checks, id_matching
from unsupervised_core.ingest.id_matching import REASONS, MatchRules
from unsupervised_core.ingest.label_column import INHERITED_LABELS, read_labels
from unsupervised_core.job import without_secrets
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.content import hash_rows
from unsupervised_core.sources.columns.cells import find_column, name_key
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile


class _PartResult(NamedTuple):
    matches: StoredFile
    rejects: tuple[StoredFile, ...]
    counts: Counter[str]  # rows by status, and live rows that are "new", "edited" or "to_embed"


def match(context: Context, state: RunState) -> RunState:
    workspace, job, previous = context.workspace, context.plan.job, context.plan.previous
    checks.check_any_items(context, state, sum(batch.entries.rows for batch in state.batches))
    segments = previous.segments if previous else ()
    items = previous.tables["items"] if previous else ()
    contents = [it.content for it in segments] + [it.content for it in state.batches]
    layout = state.features.layout
    rules = _rules(context, layout, sum(file.rows for file in contents))
    files, buckets = share(workspace.files), rules.buckets

    entries = [
        call(_stored_entries, files, file, contents[part], part, rules)
        for part, file in enumerate(items)
    ] + [
        call(_input_entries, files, batch, part, rules)
        for part, batch in enumerate(state.batches, start=len(segments))
    ]
    entries = [call(id_matching.match_ids, it, rules) for it in shuffle(entries, buckets, "bucket")]
    if previous:  # Otherwise no entry has anything to learn from its content.
        entries = shuffle(entries, buckets, by="bucket")
    # A job that names its id column vouches for it.
    may_shift = layout.ids_count_rows and not job.id_column and previous and not rules.renames
    moves = [call(checks.count_id_moves, it) for it in entries] if may_shift else []
    entries = [call(id_matching.match_content, it, rules) for it in entries]
    if previous and rules.renames:
        entries = shuffle_by_hash(entries, buckets, by="id")
        entries = [call(id_matching.separate_reused_ids, it) for it in entries]
    writes = [
        call(_write_matches, workspace, it, contents[part], part, rules)
        for part, it in enumerate(shuffle(entries, len(contents), by="part"))
    ]
    sizes = [file.rows for file in contents] + [0] * len(moves)
    results = Executor(context.progress).compute(writes + moves, "Matching ids", sizes)
    written: list[_PartResult] = results[: len(writes)]

    parts, next_key = [], previous.next_key if previous else 0
    for part, (matches, _, counts) in enumerate(written):
        segment = segments[part] if part < len(segments) else None
        new, to_embed = counts["new"], counts["to_embed"]
        parts.append(MatchedPart(contents[part], matches, new, next_key, to_embed, segment))
        next_key += new
    total: Counter[str] = sum((it.counts for it in written), Counter())
    state = replace(
        state,
        parts=tuple(parts),
        benign_rejects=(*state.benign_rejects, *(file for it in written for file in it.rejects)),
        rows_changed=total["changed"],
        next_key=next_key,
        counts=replace(
            state.counts,
            rows_out=total["changed"] + total["unchanged"],
            items=sum(it.matches.rows for it in written),
            items_new=total["new"],
            items_edited=total["edited"],
            items_removed=total["id_reassigned"] + (0 if job.append else total["absent"]),
        ),
    )
    if moves:
        checks.check_ids(context, state, results[len(writes) :])
    checks.check_counts(context, state)
    return state


def _rules(context: Context, layout: Layout, rows: int) -> MatchRules:
    plan, job = context.plan, context.plan.job
    last = plan.previous.features.layout if plan.previous else layout
    identity = _identity_columns(last, layout)
    # The number of buckets changes no result, so it is rounded up to an even share for each worker.
    least = bucket_count(rows)
    threads = min(least, sum(Client.current().nthreads().values())) or 1
    return MatchRules(
        buckets=ceil(least / threads) * threads,
        ids=layout.ids,
        append=job.append,
        last_wins=job.on_repeat == "last",
        reuse_vectors=plan.reuses_vectors and not identity,
        keep_rows=plan.keeps_segments,
        renames=layout.ids == "path" or last.id_column != layout.id_column or bool(identity),
        searched=tuple(
            without_secrets(it).removeprefix("file://").rstrip("/") for it in job.inputs
        ),
        label_column=None if layout.ids == "content" else layout.label_column,
        identity_columns=identity,
    )


def _identity_columns(last: Layout, layout: Layout) -> tuple[str, ...]:
    """The columns that identify the items on a night when their content gains or loses columns.

    That changes every hash, and so every id that derives from one.
    """
    before, now = ({name_key(column.name) for column in it.columns} for it in (last, layout))
    ids_stay = layout.id_column and layout.id_column == last.id_column
    if ids_stay or now == before or not modality_of(last).content_in_inputs:
        return ()
    return tuple(sorted(INPUT + name for name in (now if now and now < before else before)))


def _with_identity_hash(entries: pa.Table, content: pa.Table, rules: MatchRules) -> pa.Table:
    found = zip(rules.identity_columns, find_column(content, rules.identity_columns), strict=True)
    hashes = hash_rows({name: it for name, it in found if it is not None}, [b""] * len(content))
    return entries.set_column(entries.column_names.index("hash"), "hash", pa.array(hashes))


def _input_entries(files: Files, batch: StagedBatch, part: int, rules: MatchRules) -> pa.Table:
    rows, column = files.read_ipc(batch.entries), rules.label_column
    content = files.read_ipc(batch.content) if rules.identity_columns or column else None
    labels = read_labels(content, column) if column else pa.nulls(len(rows), pa.string())
    entries = id_matching.input_entries(rows.append_column("label", labels), part, rules)
    return _with_identity_hash(entries, content, rules) if rules.identity_columns else entries


def _stored_entries(
    files: Files, items: StoredFile, content: StoredFile, part: int, rules: MatchRules
) -> pa.Table:
    rows = files.read_table(items, ["key", "id", "source", "row", "cluster"])
    hashes = files.read_table(content, ["hash", "digest"])
    rows = rows.append_column("hash", hashes["hash"]).append_column("digest", hashes["digest"])
    entries = id_matching.stored_entries(rows, part, rules)
    if rules.identity_columns:
        return _with_identity_hash(entries, files.read_table(content), rules)
    return entries


def _write_matches(
    workspace: Workspace, entries: pa.Table, content: StoredFile, part: int, rules: MatchRules
) -> _PartResult:
    """Write one part's rows that go on as items, and those that are rejected for their id."""
    files, entries, status = workspace.files, entries.sort_by("position"), pc.field("status")
    live = entries.filter(status.isin(["changed", "unchanged", *["absent"] * rules.append]))
    repeats = entries.filter(status.isin(list(REASONS)))
    reasons = pa.array([REASONS[it] for it in repeats["status"].to_pylist()], pa.string())
    if rules.label_column and len(passed := repeats.filter(status == "label_passed")):
        labels = read_labels(files.read_ipc(content), rules.label_column).take(passed["position"])
        path = workspace.scratch_path(f"{INHERITED_LABELS}/{part:05d}.arrow")
        files.write_ipc(path, pa.table({"id": passed["id"], "label": labels}))
    counts = Counter(
        {it["values"]: it["counts"] for it in entries["status"].value_counts().tolist()}
    )
    counts.update(
        new=live["key"].null_count,
        edited=live["edited"].combine_chunks().true_count,
        to_embed=live["vector_segment"].null_count,
    )
    return _PartResult(
        files.write_table(
            workspace.scratch_path(f"matches-{part:05d}.parquet"),
            live.drop_columns(["part", "digest", "rewritten", "moved"]),
        ),
        write_rejects(
            files,
            workspace.run_path(f"rejects/repeats-{part:05d}.parquet"),
            repeats.append_column("reason", reasons),
        ),
        counts,
    )
