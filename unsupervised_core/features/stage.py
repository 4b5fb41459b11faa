"""The stage `features`: decide which segments stay, and plan the tasks that make the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np
from dask.delayed import Delayed

from unsupervised_core import encoders
from unsupervised_core.context import Context, Part, RunState
from unsupervised_core.encoders.distilled import report_drift
from unsupervised_core.encoders.word2vec import word_vectors
from unsupervised_core.engine.devices.routing import device_call, is_placed
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.features import tasks
from unsupervised_core.features.embedding import needs_preparation
from unsupervised_core.features.fitting import fit_encoder
from unsupervised_core.features.preparation import prepare
from unsupervised_core.features.tasks import EmbeddingSpec, PartSlice, WrittenSegment
from unsupervised_core.ingest.checks import check_counts
from unsupervised_core.ingest.records import Listing
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.manifest import Features
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile

SEGMENT_BYTES = 32 << 20  # of content and of vectors, which bounds the memory of every later task
SMALL_SHARE = 0.25  # of a full segment. Smaller ones are compacted once they have piled up.


def features(context: Context, state: RunState) -> RunState:
    plan, workspace, executor = context.plan, context.workspace, Executor(context.progress)
    fitted, parts = state.features, [part for part in state.parts if part.rows]
    if needs_preparation(fitted):
        fitted, parts = prepare(context, fitted, parts)
    if fitted.encoder.dims is None:
        fitted = fit_encoder(context, fitted, parts)

    kept = _kept_parts(parts, fitted.encoded_dims) if plan.keeps_segments else []
    kept_files = {part.content for part in kept}
    groups = _pack([part for part in parts if part.content not in kept_files], fitted.encoded_dims)
    custom = None if isinstance(plan.job.features, str) else plan.job.features
    stored = tuple(it.encoded for it in plan.previous.segments) if plan.previous else ()
    written = _make_segments(executor, EmbeddingSpec(workspace, fitted, custom, stored), groups)

    tables = dict(state.tables)
    if fitted.preparation and fitted.preparation.boilerplate:
        tables["boilerplate"] = (fitted.preparation.boilerplate,)
    if fitted.encoder.name == "word2vec":
        last = plan.previous.tables if plan.previous and plan.reuses_vectors else {}
        writing = call(_write_words, workspace, fitted)
        tables["words"] = last.get("words") or tuple(executor.compute([writing]))
    provenance = [it.provenance for it in kept] + [it.provenance for it in written if it.segment]
    last_items = {it.entries for it in kept}
    state = replace(
        _counted(replace(state, features=fitted), written),
        tables=tables,
        segments=tuple(filter(None, [it.segment for it in kept] + [it.segment for it in written])),
        parts=(),
        provenance=tuple(filter(None, provenance)),
        unchanged=tuple(it in last_items for it in provenance),
    )
    check_counts(context, state)
    return state


def _counted(state: RunState, written: Sequence[WrittenSegment]) -> RunState:
    """Enter what was embedded, and the rows that got no vector, in the run's accounts."""
    rejects = tuple(file for it in written for file in it.rejects)
    failed, before = sum(file.rows for file in rejects), state.counts
    total = sum((it.counts for it in written), Counter[str]())
    counts = replace(
        before,
        rows_out=before.rows_out - failed,
        rows_embedded=total["rows_embedded"],
        rows_reused=before.items - failed - total["rows_embedded"],
        items=before.items - failed,
        items_new=total["items_new"],
        items_edited=total["items_edited"],
        items_removed=before.items_removed + total["items_removed"],
        remarks=report_drift(
            state.features.encoder, sum((it.remarks for it in written), Counter())
        ),
    )
    if any(it.has_transient_failure for it in written):  # The next run must read the input again.
        state = state.with_sections(replace(state.section(Listing), digest=None))
    rows_changed = state.rows_changed - failed
    return replace(state, counts=counts, rejects=state.rejects + rejects, rows_changed=rows_changed)


def _kept_parts(parts: Sequence[Part], dims: int) -> list[Part]:
    """The old segments that this run lists again: whole ones, unless small ones have piled up."""
    whole = [part for part in parts if part.provenance and not part.to_embed]
    large = [
        it
        for it in whole
        if max(it.content.rows / _max_rows(dims), it.content.size / SEGMENT_BYTES) >= SMALL_SHARE
    ]
    # A night that writes no segment compacts none, so that it changes nothing at all.
    compacts = len(whole) - len(large) >= SIZES.max_small_segments and len(whole) < len(parts)
    return large if compacts else whole


def _max_rows(dims: int) -> int:
    return max(1, min(SIZES.segment_rows, SEGMENT_BYTES // (4 * dims)))


def _pack(parts: Sequence[Part], dims: int) -> Iterator[list[PartSlice]]:
    """Group rows into segments. The cuts depend on the data alone."""
    most = _max_rows(dims)
    group: list[PartSlice] = []
    rows = size = 0
    for part in parts:
        live = part.rows
        cuts = ceil(live / most)
        for start, stop in pairwise(live * cut // cuts for cut in range(cuts + 1)):
            more = part.content.size * (stop - start) // part.content.rows
            if group and (rows + stop - start > most or size + more > SEGMENT_BYTES):
                yield group
                group, rows, size = [], 0, 0
            group.append(PartSlice(part, start, stop))
            rows, size = rows + stop - start, size + more
    if group:
        yield group


def _make_segments(
    executor: Executor, spec: EmbeddingSpec, groups: Iterator[list[PartSlice]]
) -> list[WrittenSegment]:
    shared, encoder = share(spec), spec.features.encoder
    # Each task that is waited for, with the rows that it counts as in the progress bar.
    writes: list[tuple[Delayed, int]] = []
    reports: list[tuple[Delayed, int]] = []
    for number, slices in enumerate(groups):
        pending = sum(min(it.stop - it.start, it.part.to_embed) for it in slices)
        if pending and is_placed() and encoders.takes_device(encoder):
            # In one task, or idle workers would gather segments far ahead of the GPU.
            writes.append((device_call(tasks.gather_and_write, shared, slices, number), pending))
            continue
        if (count := ceil(pending / encoder.task_rows)) <= 1:
            writes.append((call(tasks.gather_and_write, shared, slices, number), pending))
            continue
        rows = call(tasks.gather, shared, slices)
        parts = [call(tasks.embed_part, shared, rows, it, count) for it in range(count)]
        writes.append((call(tasks.write, shared, rows, number, *parts), 0))
        # Waiting on a part itself would pin its vectors in memory until the stage ends.
        sizes = np.diff(pending * np.arange(count + 1) // count).tolist()
        reports += zip((call(bool, it) for it in parts), sizes, strict=True)
    if not writes:
        return []
    awaited, weights = zip(*writes, *reports, strict=True)
    step = "Storing vectors" if encoder.name == "none" else "Embedding"
    return executor.compute(awaited, step, weights)[: len(writes)]


def _write_words(workspace: Workspace, features: Features) -> StoredFile:
    assert features.encoder_arrays
    words = word_vectors(read_arrays(workspace.files, features.encoder_arrays))
    return workspace.files.write_table(workspace.shared_path("words.parquet"), words)
