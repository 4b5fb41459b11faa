"""Give every item its vector, embedding only content that the store has not seen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np
from dask.delayed import Delayed

from unsupervised_core import encoders, sources
from unsupervised_core.context import Context, Draft, Part
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.features import tasks as segments
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.features.preparation import prepare
from unsupervised_core.features.tasks import Recipe, Slice, Written
from unsupervised_core.ingest import checks as guard
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.manifest import Features
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile

# A segment is the chunk of every later step, so these set the memory of a task.
SEGMENT_ROWS = 65_536
SEGMENT_BYTES = 32 << 20
# Each night adds a segment. Joining a week's small ones copies at most two full segments.
SMALL, MOST_SMALL = 0.25, 8
# What an encoder that learns from the data sees at most, drawn evenly from the input.
FIT_ROWS = {"text": 1_000_000, "table": 200_000}
FIT_BYTES = 64 << 20  # as stored, so several times that in memory
FIT_PARTS = 256


def features(context: Context, draft: Draft) -> Draft:
    plan, space, made = context.plan, context.space, draft.features
    parts = [part for part in draft.parts if part.fates.rows]
    if made.is_unprepared:
        made, parts = prepare(context, made, parts)
    if encoders.needs_fit(made.encoder):
        fitting = call(_fit_encoder, space, made, parts, plan.job.seed)
        [made] = compute([fitting], [draft.counts.items], context.progress, "Fitting the encoder")

    recipe = Recipe(
        space,
        made,
        custom=None if isinstance(plan.job.features, str) else plan.job.features,
        donors=tuple(it.encoded for it in plan.previous.segments) if plan.previous else (),
    )
    intact = _staying(parts, made.encoded_dims) if plan.keeps_segments else []
    listed = {part.content for part in intact}
    groups = list(pack([part for part in parts if part.content not in listed], made.encoded_dims))
    written = _make_segments(context, recipe, groups)

    tables = dict(draft.tables)
    if made.preparation and made.preparation.boilerplate:
        tables["boilerplate"] = (made.preparation.boilerplate,)
    if made.encoder.name == "word2vec":
        last = plan.previous.tables if plan.previous and plan.reuses_vectors else {}
        tables["words"] = last.get("words") or (call(_write_words, space, made).compute(),)

    rejects = tuple(file for it in written for file in it.rejects)
    failed = sum(file.rows for file in rejects)
    embedded = sum(it.embedded for it in written)
    counts, lasting = draft.counts, all(it.lasting for it in written)
    draft = replace(
        draft,
        listing=replace(draft.listing, digest=draft.listing.digest if lasting else None),
        features=made,
        tables=tables,
        segments=tuple(
            filter(None, [it.segment for it in intact] + [it.segment for it in written])
        ),
        places=(*(it.fates for it in intact), *(it.places for it in written if it.segment)),
        rejects=draft.rejects + rejects,
        rows_changed=draft.rows_changed - failed,
        counts=replace(
            counts,
            rows_out=counts.rows_out - failed,
            rows_embedded=embedded,
            rows_reused=counts.items - failed - embedded,
            items=counts.items - failed,
            items_new=sum(it.items_new for it in written),
            items_edited=sum(it.items_edited for it in written),
            items_removed=counts.items_removed + sum(it.items_removed for it in written),
            remarks=dict(sum((it.remarks for it in written), Counter())),
        ),
    )
    guard.check_night(context, draft)
    return draft


def _staying(parts: Sequence[Part], dims: int) -> list[Part]:
    """The old segments that this run lists again: whole ones, unless small ones have piled up."""
    unchanged = [part for part in parts if part.segment and not part.to_embed]
    whole = [part for part in unchanged if part.fates.rows == part.content.rows]
    large = [
        part
        for part in whole
        if max(part.content.rows / _most_rows(dims), part.content.size / SEGMENT_BYTES) >= SMALL
    ]
    # A night that writes no segment compacts none, so that it changes nothing at all.
    piled = len(whole) - len(large) >= MOST_SMALL and len(whole) < len(parts)
    return large if piled else whole


def _most_rows(dims: int) -> int:
    return max(1, min(SEGMENT_ROWS, SEGMENT_BYTES // (4 * dims)))


def pack(parts: Sequence[Part], dims: int) -> Iterator[list[Slice]]:
    """Group rows into segments. The cuts depend on the data alone."""
    most = _most_rows(dims)
    group: list[Slice] = []
    rows = size = 0
    for part in parts:
        live = part.fates.rows
        cuts = ceil(live / most)
        for start, stop in pairwise(live * cut // cuts for cut in range(cuts + 1)):
            more = part.content.size * (stop - start) // part.content.rows
            if group and (rows + stop - start > most or size + more > SEGMENT_BYTES):
                yield group
                group, rows, size = [], 0, 0
            group.append(Slice(part, start, stop))
            rows, size = rows + stop - start, size + more
    if group:
        yield group


def _make_segments(
    context: Context, recipe: Recipe, groups: Sequence[Sequence[Slice]]
) -> list[Written]:
    if not groups:
        return []
    shared = share(recipe)
    writes: list[Delayed] = []
    ticks: list[Delayed] = []
    write_sizes: list[int] = []
    sizes: list[int] = []
    for number, spans in enumerate(groups):
        rows = sum(min(span.stop - span.start, span.part.to_embed) for span in spans)
        count = ceil(rows / recipe.features.encoder.task_rows)
        if count <= 1:
            writes.append(call(segments.make, shared, spans, number))
            write_sizes.append(rows)
            continue
        gathered = call(segments.gather, shared, spans)
        shares = [call(segments.embed_share, shared, gathered, n, count) for n in range(count)]
        writes.append(call(segments.write, shared, gathered, number, *shares))
        write_sizes.append(0)
        # Waiting on a share itself would pin its vectors in memory until the stage ends.
        ticks += [call(bool, it) for it in shares]
        sizes += [rows * (n + 1) // count - rows * n // count for n in range(count)]
    step = "Storing vectors" if recipe.features.encoder.name == "none" else "Embedding"
    results = compute(writes + ticks, write_sizes + sizes, context.progress, step)
    return results[: len(writes)]


def _fit_encoder(space: Workspace, made: Features, parts: Sequence[Part], seed: int) -> Features:
    parts = parts[:: ceil(len(parts) / FIT_PARTS)]
    share = min(
        FIT_ROWS[made.layout.kind] / sum(part.fates.rows for part in parts),
        FIT_BYTES / sum(part.content.size for part in parts),
    )
    random = np.random.default_rng(seed)
    sample = []
    for part in parts:
        rows = segments.load_rows(space.files, Slice(part, 0, part.fates.rows))
        sample.append(rows.select(["hash", "content"]).filter(random.random(len(rows)) < share))
    values = (value for rows in sample for value in sources.load(rows, made.layout))
    clean = cleaner_of(space.files, made)
    spec, arrays = encoders.fit(made.encoder, map(clean, values) if clean else values, seed)
    stored = write_arrays(space.files, space.shared("encoder.safetensors"), arrays)
    return replace(made, encoder=spec, encoder_arrays=stored)


def _write_words(space: Workspace, made: Features) -> StoredFile:
    assert made.encoder_arrays
    words = encoders.word_vectors(made.encoder, read_arrays(space.files, made.encoder_arrays))
    return space.files.write_table(space.shared("words.parquet"), words)
