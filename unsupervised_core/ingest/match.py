"""Match the input's rows with the stored items: ids, permanent keys and reusable vectors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from unsupervised_core.context import Context, Draft, Part, StagedBatch
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.ingest import checks as guard
from unsupervised_core.ingest import id_matching as ledger
from unsupervised_core.ingest import renumbering
from unsupervised_core.ingest.id_matching import REASONS
from unsupervised_core.ingest.memory import check_memory
from unsupervised_core.job import without_secrets
from unsupervised_core.labels.importing.label_column import BEQUEATHED, labels_in
from unsupervised_core.sources.columns.cells import find_column, name_key
from unsupervised_core.sources.columns.contents import hash_rows
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.staging import read_staged, write_staged
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile

BUCKET_ROWS = 200_000  # A bucket's joins then take about 150 MB.


@dataclass(frozen=True)
class Settled:
    """One part's fates, in numbers."""

    fates: StoredFile
    repeats: tuple[StoredFile, ...]
    tally: Counter[str]
    new_keys: int
    edited: int
    to_embed: int


def match(context: Context, draft: Draft) -> Draft:
    plan, space = context.plan, context.space
    guard.check_any_items(context, draft, sum(batch.entries.rows for batch in draft.batches))
    job, previous = plan.job, plan.previous
    segments = previous.segments if previous else ()
    items = previous.tables["items"] if previous else ()
    contents = [segment.content for segment in segments] + [it.content for it in draft.batches]
    buckets = _buckets(sum(file.rows for file in contents))
    layout = draft.features.layout
    last = previous.features.layout if previous else layout
    cells = _telling_cells(last, layout)
    column = None if layout.ids == "content" else layout.label_column  # where ids can repeat
    rules = ledger.Rules(
        buckets,
        ids=layout.ids,
        append=job.append,
        last_wins=job.on_repeat == "last",
        reuse_vectors=plan.reuses_vectors and not cells,
        keep_rows=plan.keeps_segments,
        renames=layout.ids == "path" or last.id_column != layout.id_column or bool(cells),
        searched=tuple(
            without_secrets(it).removeprefix("file://").rstrip("/") for it in job.inputs
        ),
    )

    entries = [
        call(_enter_segment, space.files, segment, items[part], part, rules, cells)
        for part, segment in enumerate(segments)
    ] + [
        call(_enter_batch, space.files, batch, part, rules, cells, column)
        for part, batch in enumerate(draft.batches, start=len(segments))
    ]
    entries = [call(ledger.match_ids, it, rules) for it in exchange(entries, buckets, by="bucket")]
    if previous:  # Otherwise no entry has anything to learn from its content.
        entries = exchange(entries, buckets, by="bucket")
    # A job that names its id column vouches for it.
    may_shift = layout.ids_count_rows and not job.id_column and previous and not rules.renames
    moves = [call(renumbering.count_moves, it) for it in entries] if may_shift else []
    entries = [call(ledger.match_content, it, rules) for it in entries]
    if previous and rules.renames:
        entries = exchange([call(ledger.by_id, it, rules) for it in entries], buckets, by="bucket")
        entries = [call(ledger.part_namesakes, it) for it in entries]
    results = compute(
        [
            call(_settle, space, it, part, job.append, contents[part], column)
            for part, it in enumerate(exchange(entries, len(contents), by="part"))
        ]
        + moves,
        [file.rows for file in contents] + [0] * len(moves),
        context.progress,
        "Matching ids",
    )
    settled: list[Settled] = results[: len(contents)]

    parts, next_key = [], previous.next_key if previous else 0
    for number, (content, it) in enumerate(zip(contents, settled, strict=True)):
        segment = segments[number] if number < len(segments) else None
        parts.append(Part(content, it.fates, it.new_keys, next_key, it.to_embed, segment))
        next_key += it.new_keys
    tally: Counter[str] = sum((it.tally for it in settled), Counter())
    draft = replace(
        draft,
        parts=tuple(parts),
        repeats=(*draft.repeats, *(file for it in settled for file in it.repeats)),
        rows_changed=tally["fresh"],
        next_key=next_key,
        counts=replace(
            draft.counts,
            rows_out=tally["fresh"] + tally["kept"],
            items=sum(part.fates.rows for part in parts),
            items_new=sum(part.new_keys for part in parts),
            items_edited=sum(it.edited for it in settled),
            items_removed=tally["ousted"] + (0 if job.append else tally["absent"]),
        ),
    )
    if moves:
        guard.check_ids(context, draft, renumbering.total(results[len(contents) :]))
    guard.check_night(context, draft)
    check_memory(plan, draft.counts.items)
    return draft


def _buckets(rows: int) -> int:
    """Their number changes no result, so it may suit the workers: an even share for each."""
    least = ceil(rows / BUCKET_ROWS)
    threads = min(least, sum(Client.current().nthreads().values())) or 1
    return ceil(least / threads) * threads


def _telling_cells(last: Layout, layout: Layout) -> tuple[str, ...]:
    """The columns by which to know the items, on a night when their content gains or loses some.

    That changes every hash, and so every id that derives from one.
    """
    before, now = ({name_key(column.name) for column in it.columns} for it in (last, layout))
    ids_stay = layout.id_column and layout.id_column == last.id_column
    # A stored row has no cells for a vector or an image.
    if ids_stay or now == before or {"vector", "image"} & {it.role for it in last.columns}:
        return ()
    return tuple(sorted(INPUT + name for name in (now if now and now < before else before)))


def _known_by(entries: pa.Table, content: pa.Table, cells: Sequence[str]) -> pa.Table:
    """Put a hash of these cells in the place of the content's."""
    found = zip(cells, find_column(content, cells), strict=True)
    hashes = hash_rows({name: it for name, it in found if it is not None}, [b""] * len(content))
    return entries.set_column(entries.column_names.index("hash"), "hash", pa.array(hashes))


def _enter_batch(
    files: Files,
    batch: StagedBatch,
    part: int,
    rules: ledger.Rules,
    cells: Sequence[str],
    column: str | None,
) -> pa.Table:
    rows = read_staged(files, batch.entries)
    content = read_staged(files, batch.content) if cells or column else None
    labels = labels_in(content, column) if column else pa.nulls(len(rows), pa.string())
    entries = ledger.enter_input(rows.append_column("label", labels), part, rules)
    return _known_by(entries, content, cells) if cells else entries


def _enter_segment(
    files: Files,
    segment: Segment,
    items: StoredFile,
    part: int,
    rules: ledger.Rules,
    cells: Sequence[str],
) -> pa.Table:
    rows = files.read_table(items, ["key", "id", "source", "row", "cluster"])
    hashes = files.read_table(segment.content, ["hash", "digest"])
    rows = rows.append_column("hash", hashes["hash"]).append_column("digest", hashes["digest"])
    entries = ledger.enter_stored(rows, part, rules)
    return _known_by(entries, files.read_table(segment.content), cells) if cells else entries


def _settle(
    space: Workspace,
    entries: pa.Table,
    part: int,
    append: bool,
    content: StoredFile,
    column: str | None,
) -> Settled:
    entries = entries.sort_by("position")
    fate = pc.field("fate")
    live = entries.filter(fate.isin(["fresh", "kept", *(["absent"] if append else [])]))
    repeats = entries.filter(fate.isin(list(REASONS)))
    reasons = pa.array([REASONS[it] for it in repeats["fate"].to_pylist()], pa.string())
    if column and len(left := repeats.filter(fate == "bequeathing")):
        labels = labels_in(read_staged(space.files, content), column).take(left["position"])
        path = space.scratch(f"{BEQUEATHED}/{part:05d}.arrow")
        write_staged(space.files, path, pa.table({"id": left["id"], "label": labels}))
    return Settled(
        fates=space.files.write_table(
            space.scratch(f"fates-{part:05d}.parquet"),
            live.drop_columns(["part", "digest", "rewritten", "moved"]),
        ),
        repeats=write_rejects(
            space.files,
            space.own(f"rejects/repeats-{part:05d}.parquet"),
            repeats.append_column("reason", reasons),
        ),
        tally=Counter(
            {it["values"]: it["counts"] for it in entries["fate"].value_counts().tolist()}
        ),
        new_keys=live["key"].null_count,
        edited=live["edited"].combine_chunks().true_count,
        to_embed=live["donor_segment"].null_count,
    )
