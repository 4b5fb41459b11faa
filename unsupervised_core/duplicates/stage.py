"""The stage `inspect`: find duplicates, score outliers, and write `items` and `duplicates`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from operator import attrgetter

from unsupervised_core.context import Context, RunState
from unsupervised_core.duplicates.records import RULES, Columns, Findings, Signatures
from unsupervised_core.duplicates.tasks import candidates, exact, groups
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    EarlierFiles,
    SearchInput,
    SearchRunner,
)
from unsupervised_core.duplicates.tasks.writing import InspectedSegment, write_tables
from unsupervised_core.duplicates.threshold import default_threshold, tiny_threshold
from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, bucket_count
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.features.signatures import sign_segment
from unsupervised_core.modalities import Matcher, modality_of
from unsupervised_core.outliers.tasks import OutlierScorer, measure_spacing
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import StoredFile

_BUCKET_BYTES = 64 << 20  # of vectors, where those travel with the assignments


def inspect(context: Context, state: RunState) -> RunState:
    workspace, features, items = context.workspace, state.features, state.counts.items
    files, executor = workspace.files, Executor(context.progress)
    matcher = modality_of(features.layout).matcher(files)
    last = context.continued(features, "neighbors")
    spacing = measure_spacing(files, _graph_files(state), items, features.metric, executor)
    if (threshold := context.plan.job.duplicate_distance) is None:
        was_default = last and last.job["duplicate_distance"] is None
        last_default = last.section(Findings).duplicate_distance if last and was_default else None
        threshold = default_threshold(features, matcher, spacing, last_default)
    findings = Findings(
        duplicate_distance=threshold,
        signatures=_make_signatures(context, state, matcher),
        rules=RULES,
        columns=_choose_columns(state, matcher, executor),
    )
    earlier = _earlier_files(last, findings, state.segments)
    folder = workspace.scratch_path("findings")
    runner = plan_search(files, folder, executor, state, state.assignments, findings, earlier)
    scorer = OutlierScorer(files, features.metric, items, spacing, state.tables["clusters"][0])
    written = run_search(runner, "Inspecting", workspace.run_path("").rstrip("/"), scorer)

    findings = findings.with_counts(sum((it.kinds for it in written), Counter()))
    tables = {
        "items": tuple(it.items for it in written),
        "duplicates": tuple(it.duplicates for it in written if it.duplicates),
    }
    return replace(state, tables={**state.tables, **tables}).with_sections(findings)


def find_duplicates(
    runner: SearchRunner, folder: str, scorer: OutlierScorer | None
) -> list[InspectedSegment]:
    """The steps of a search. It writes each segment's tables below `folder`."""
    # Propose candidates, from the k-NN graph and from equal hashes.
    summaries, near_items, closed_items = candidates.summarise_graph(runner, scorer)
    matcher, assignments = runner.search.matcher, [ShuffledRows()] * len(runner.segments)
    if not (matcher.strict and matcher.all_distinct):
        hashes, repeated = exact.match_hashes(runner)
        if near_items or any(it.rows for it in repeated):
            # Group them, as far as the modality confirms, and tell every item its group.
            by_hash = groups.form_groups(runner, repeated, summaries)
            assignments = exact.broadcast(runner, hashes, by_hash)
    # The summaries have the outlier scores, except those of large micro-clusters.
    rescored = None
    if scorer and closed_items:
        scored = runner.tasks(candidates.read_summaries, summaries)
        parts = [(it.features, it.items, scored[it.number]) for it in runner.segments]
        [rescored] = runner.compute([scorer.score_micro_clusters(parts, closed_items)])
    shared = [folder, scorer is not None, rescored]
    return runner.map(write_tables, runner.segments, summaries, assignments, shared=shared)


def run_search(
    runner: SearchRunner, step: str, folder: str, scorer: OutlierScorer | None = None
) -> list[InspectedSegment]:
    """Run `find_duplicates`, as one task if the steps would take less time than scheduling them."""
    if sum(it.content.rows for it in runner.segments) > SIZES.duplicate_single_task_rows:
        return find_duplicates(replace(runner, step=step), folder, scorer)
    in_turn = replace(runner, executor=Executor(scheduler="sync"))
    return replace(runner, step=step).compute([call(find_duplicates, in_turn, folder, scorer)])[0]


def plan_search(
    files: Files,
    folder: str,
    executor: Executor,
    run: RunState | Manifest,
    items: Sequence[StoredFile],
    findings: Findings,
    earlier: Mapping[Segment, EarlierFiles],
    *,
    strict: bool = True,
) -> SearchRunner:
    """Set up a search for copies or, unless `strict`, for near duplicates.

    `folder` is for its scratch files. `findings` gives the threshold, signatures and columns.
    """
    features, count = run.features, run.counts.items
    modality = modality_of(features.layout)
    matcher = modality.matcher(files, strict=strict, **vars(findings.columns))
    vector_bytes = 4 * features.dims * count * matcher.vectors_vary
    search = DuplicateSearch(
        files,
        FileShuffle(files, folder),
        matcher,
        features.metric,
        findings.duplicate_distance,
        segments=len(run.segments),
        buckets=max(bucket_count(count), ceil(vector_bytes / _BUCKET_BYTES)),
        partition_rows=SIZES.duplicate_partition_rows,
        tiny_threshold=tiny_threshold(features),
    )
    signatures = {n: it.file for n, it in enumerate(findings.signatures)}
    segments = [
        SearchInput(n, it.content, it.features, items[n], signatures.get(n), earlier.get(it, ()))
        for n, it in enumerate(run.segments)
    ]
    return SearchRunner(search, segments, _graph_files(run), executor)


def _graph_files(run: RunState | Manifest) -> list[StoredFile]:
    return [it for it in run.tables.get("neighbors", ()) if it.rows and run.counts.items > 1]


def _choose_columns(state: RunState, matcher: Matcher, executor: Executor) -> Columns:
    if not matcher.compares_columns:
        return Columns()
    rows = [segment.content.rows for segment in state.segments]
    tasks = [call(matcher.vote, segment.content, sum(rows)) for segment in state.segments]
    return Columns(*matcher.choose_columns(executor.compute(tasks, "Reading columns", rows)))


def _make_signatures(context: Context, state: RunState, matcher: Matcher) -> tuple[Signatures, ...]:
    """Each segment's signatures: the last run's where they are complete, and else new ones."""
    workspace, last = context.workspace, context.plan.previous
    # Signatures of loaded items only confirm pairs, and without neighbours there are no pairs.
    is_useless = matcher.signature_type is not None and not context.plan.job.neighbors
    if matcher.signature_step is None or is_useless:
        return ()
    known: dict[Segment, Signatures] = {}
    is_same_modality = last and modality_of(last.features.layout).name == matcher.modality.name
    if last and is_same_modality and last.section(Findings).rules == RULES:
        known = dict(zip(last.segments, last.section(Findings).signatures, strict=False))
    found = {old.content: it for old, it in known.items() if not it.missing}
    pending, tasks = [segment for segment in state.segments if segment.content not in found], []
    for number, segment in enumerate(pending):
        reusable = [it.file for old, it in known.items() if _overlap(old, segment)]
        path = workspace.shared_path(f"signatures/{number:05d}.parquet")
        tasks.append(sign_segment(workspace, matcher, segment, reusable, path))
    rows = [segment.content.rows for segment in pending]
    made = Executor(context.progress).compute(tasks, matcher.signature_step, rows)
    found |= {segment.content: Signatures(*it) for segment, it in zip(pending, made, strict=True)}
    return tuple(found[segment.content] for segment in state.segments)


def _earlier_files(
    last: Manifest | None, findings: Findings, segments: Sequence[Segment]
) -> dict[Segment, EarlierFiles]:
    """For each segment, the files of the last run whose comparisons still hold for its rows."""
    before = last.section(Findings) if last else Findings()
    settings = attrgetter("rules", "columns", "duplicate_distance")
    if last is None or settings(before) != settings(findings):
        return {}
    searched = dict(zip(last.segments, last.tables["items"], strict=True))
    for segment, signatures in zip(last.segments, before.signatures, strict=False):
        if signatures.missing:
            del searched[segment]
    current = set(segments)
    rewritten = [old for old in searched if old not in current]

    def sources(new: Segment) -> list[Segment]:
        return [new] if new in searched else [old for old in rewritten if _overlap(old, new)]

    return {it: [(old.content, searched[old]) for old in sources(it)] for it in segments}


def _overlap(one: Segment, other: Segment) -> bool:
    return one.keys[0] <= other.keys[1] and other.keys[0] <= one.keys[1]
