"""The stage `match`: give the input's rows their ids, permanent keys and reusable vectors.

The entries that the semi-join selects are shuffled by id, then by content, and at last back to
their part, where one task writes what became of its rows. A part without any is left as it is.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.context import Context, Part, RunState
from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.tasks import Executor, call, map_grouped, share
from unsupervised_core.ingest import checks, id_matching, parts
from unsupervised_core.ingest.id_matching import REASONS, MatchRules
from unsupervised_core.ingest.label_column import INHERITED_LABELS, read_labels
from unsupervised_core.ingest.parts import MATCHES, PROVENANCE
from unsupervised_core.ingest.semi_join import SemiJoin
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.content import hash_rows
from unsupervised_core.sources.columns.cells import find_column, name_key
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile
from unsupervised_core.urls import without_secrets


class _PartResult(NamedTuple):
    part: Part
    rejects: tuple[StoredFile, ...]
    counts: Counter[str]  # of its entries by status, and of those that are "edited"


def match(context: Context, state: RunState) -> RunState:
    job, previous, layout = context.plan.job, context.plan.previous, state.features.layout
    staged = sum(it.rows for it in state.parts if not it.segment)
    checks.check_any_items(context, state, staged + sum(state.skipped.values()))
    join = SemiJoin.plan(context, state, _rules(context, state))
    sizes = dict(zip(state.parts, map_grouped(join.count, state.parts), strict=True))
    # A job that names its id column vouches for it. The check needs every stored id.
    may_shift = layout.ids_count_rows and not job.id_column and not join.rules.renames
    if may_shift := may_shift and any(it.segment and rows for it, (rows, _) in sizes.items()):
        join, sizes = replace(join, wanted=None), {it: (it.rows, 0) for it in sizes}
    joined = {it: rows for it, (rows, _) in sizes.items() if rows}
    results, moves = _join(context, join, joined, may_shift) if joined else ({}, [])

    matched, total, next_key = [], Counter[str](), previous.next_key if previous else 0
    for part, (_, others) in sizes.items():
        result = results.get(part) or _PartResult(part, (), Counter())
        matched.append(replace(result.part, first_key=next_key))
        next_key += result.part.new_keys
        total.update(result.counts)
        total["unchanged" if part.segment else "changed"] += others
    state = replace(
        state,
        parts=tuple(matched),
        benign_rejects=sum((it.rejects for it in results.values()), state.benign_rejects),
        rows_changed=total["changed"],
        next_key=next_key,
        counts=replace(
            state.counts,
            rows_out=total["changed"] + total["unchanged"],
            items=sum(it.rows for it in matched),
            items_new=sum(it.new_keys for it in matched),
            items_edited=total["edited"],
            items_removed=total["id_reassigned"] + (0 if job.append else total["absent"]),
        ),
    )
    if moves:
        checks.check_ids(context, state, moves)
    checks.check_counts(context, state)
    return state


def _join(
    context: Context, join: SemiJoin, sizes: dict[Part, int], may_shift: bool
) -> tuple[dict[Part, _PartResult], list[checks.IdMoves]]:
    """Join the selected rows, of which `sizes` has the number in each part."""
    workspace, shared, rules = share(context.workspace), share(join), share(join.rules)
    buckets = bucket_count(sum(sizes.values()))
    entries = [call(_entries, shared, it, number, buckets) for number, it in enumerate(sizes)]
    entries = shuffle(entries, buckets, by="bucket")
    entries = [call(id_matching.match_ids, it, rules, buckets) for it in entries]
    entries = shuffle(entries, buckets, by="bucket")
    moves = [call(checks.count_id_moves, it) for it in entries] if may_shift else []
    entries = [call(id_matching.match_content, it, rules) for it in entries]
    if join.rules.renames:
        entries = shuffle_by_hash(entries, buckets, by="id")
        entries = [call(id_matching.separate_reused_ids, it) for it in entries]
    by_part = zip(sizes, shuffle(entries, len(sizes), by="part"), strict=True)
    writes = [call(_write_matches, workspace, shared, *it, at) for at, it in enumerate(by_part)]
    weights = [*sizes.values(), *[0] * len(moves)]
    results = Executor(context.progress).compute(writes + moves, "Matching ids", weights)
    return dict(zip(sizes, results, strict=False)), results[len(writes) :]


def _rules(context: Context, state: RunState) -> MatchRules:
    plan, job, layout = context.plan, context.plan.job, state.features.layout
    last = plan.previous.features.layout if plan.previous else layout
    identity = _identity_columns(last, layout)
    return MatchRules(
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
        skipped=state.skipped,
        order={it.name: at for at, it in enumerate(plan.dataset.partitions) if state.skipped},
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


def _entries(join: SemiJoin, part: Part, number: int, buckets: int) -> pa.Table:
    files, rules = join.files, join.rules
    joins, in_input = join.select(part)
    rows = parts.read_matches(files, part)
    hashes, digests = parts.read_identities(files, part, ["hash", "digest"]).columns
    labels = pa.nulls(len(rows), pa.string())
    if rules.label_column and in_input.any():
        labels = read_labels(parts.read_content(files, part), rules.label_column)
    if names := rules.identity_columns:
        found = zip(names, find_column(parts.read_content(files, part), names), strict=True)
        cells = {name: it for name, it in found if it is not None}
        hashes = pa.array(hash_rows(cells, [b""] * len(rows)))
    more = {"hash": hashes, "digest": digests, "label": labels, "in_input": in_input}
    more["source_number"] = parts.by_source(rows, rules.order)
    rows = pa.table([*rows.columns, *more.values()], [*rows.column_names, *more])
    return id_matching.make_entries(rows.filter(joins), number, rules, buckets)


def _write_matches(
    workspace: Workspace, join: SemiJoin, part: Part, entries: pa.Table, number: int
) -> _PartResult:
    """Write one part's rows that go on as items, and those that are rejected for their id."""
    files, rules, status = workspace.files, join.rules, pc.field("status")
    entries, before = entries.sort_by("position"), parts.read_matches(files, part)
    repeats = entries.filter(status.isin(list(REASONS)))
    reasons = pa.array([REASONS[it] for it in repeats["status"].to_pylist()], pa.string())
    path = workspace.run_path(f"rejects/repeats-{number:05d}.parquet")
    rejects = write_rejects(files, path, repeats.append_column("reason", reasons))
    if rules.label_column and len(passed := repeats.filter(status == "label_passed")):
        labels = read_labels(parts.read_content(files, part), rules.label_column)
        inherited = pa.table({"id": passed["id"], "label": labels.take(passed["position"])})
        files.write_ipc(workspace.scratch_path(f"{INHERITED_LABELS}/{number:05d}.arrow"), inherited)

    live = entries.filter(status.isin(["changed", "unchanged", *["absent"] * rules.append]))
    live = live.select(MATCHES.names).cast(MATCHES)
    matches = pa.concat_tables([before.filter(~join.select(part)[0]), live]).sort_by("position")
    counts = parts.count_values(entries["status"])
    counts["edited"] = live["edited"].combine_chunks().true_count
    file = files.write_table(workspace.scratch_path(f"matches-{number:05d}.parquet"), matches)
    provenance = None
    if part.segment and len(matches) == len(before) and not counts["changed"]:
        is_same = matches.select(PROVENANCE).equals(before.select(PROVENANCE))
        provenance = part.entries if is_same else file
    new_keys, to_embed = matches["key"].null_count, matches["vector_segment"].null_count
    part = replace(part, provenance=provenance, matches=file, new_keys=new_keys, to_embed=to_embed)
    return _PartResult(part, rejects, counts)
