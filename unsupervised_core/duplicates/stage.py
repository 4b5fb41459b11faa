"""The stage `inspect`: find duplicates, score outliers, and write `items` and `duplicates`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from operator import attrgetter

from unsupervised_core.context import Context, RunState
from unsupervised_core.duplicates.records import RULES, Columns, Findings, Signatures
from unsupervised_core.duplicates.tasks import candidates, exact, groups, scope
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    EarlierFiles,
    OlderItems,
    Scope,
    SearchInput,
    SearchRunner,
)
from unsupervised_core.duplicates.tasks.writing import DUPLICATES, InspectedSegment, write_tables
from unsupervised_core.duplicates.threshold import default_threshold, tiny_threshold
from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, bucket_count
from unsupervised_core.engine.tasks import Executor, call
from unsupervised_core.features.signatures import segment_signatures
from unsupervised_core.modalities import Matcher, modality_of
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.neighbors.tables import ItemVectors
from unsupervised_core.numerics.threads import spans
from unsupervised_core.outliers.tasks import OutlierScorer, measure_spacing
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment
from unsupervised_core.types import StoredFile

_BUCKET_BYTES = 64 << 20  # of vectors, where those travel with the assignments
_NARROW_ROWS = 4  # of keys, hashes and scores take the room of one row of other shuffles
_VOTES_PER_TASK = 16  # Most read only a file's footer.


def inspect(context: Context, state: RunState) -> RunState:
    workspace, features, items = context.workspace, state.features, state.counts.items
    files, executor = workspace.files, Executor(context.progress)
    matcher = modality_of(features.layout).matcher(files)
    last = context.continued(features, "neighbors")
    spacing = measure_spacing(files, state.section(StoredIndex)) if _graph_files(state) else 0.0
    if (threshold := context.plan.job.duplicate_distance) is None:
        was_default = last and last.job["duplicate_distance"] is None
        last_default = last.section(Findings).duplicate_distance if last and was_default else None
        threshold = default_threshold(features, matcher, spacing, last_default)
    findings = Findings(
        duplicate_distance=threshold,
        signatures=_make_signatures(context, state, matcher),
        rules=RULES,
        columns=_choose_columns(state, matcher, executor),
        extensible=True,
    )
    earlier = _earlier_files(last, findings, state.segments)
    folder = workspace.scratch_path("findings")
    runner = plan_search(files, folder, executor, state, state.assignments, findings, earlier)
    if last and earlier:
        runner = _continuing(runner, last, state, context.plan.keeps_segments)
    scorer = OutlierScorer(files, features.metric, items, spacing, state.tables["clusters"][0])
    written = run_search(runner, "Inspecting", workspace.shared_path("findings"), scorer)

    kinds = last.section(Findings).kinds if last and runner.search.scope else Counter[str]()
    for segment in written:
        kinds.update(segment.kinds)
    if not (duplicates := tuple(it.duplicates for it in written if it.duplicates)):
        path = workspace.run_path("duplicates/00000.parquet")  # Readers need one file.
        duplicates = (files.write_table(path, DUPLICATES.empty_table()),)
    tables = {"items": tuple(it.items for it in written), "duplicates": duplicates}
    state = replace(state, tables={**state.tables, **tables})
    return state.with_sections(findings.with_counts(kinds))


def _continuing(
    runner: SearchRunner, last: Manifest, state: RunState, keeps_segments: bool
) -> SearchRunner:
    """Make the search partial, if the last run's groups and lists stand beside a few new items."""
    counts, before, index = state.counts, last.section(Findings), last.section(StoredIndex)
    if runner.older:  # Unlike the last build, the last run's index lacks only tonight's items.
        runner = replace(runner, older=replace(runner.older, index=index))
    search, old_lists = runner.search, set(_graph_files(last))
    last_matcher = modality_of(last.features.layout).matcher(search.files)
    if not (
        keeps_segments
        and before.extensible
        and not any(it.missing for it in before.signatures)
        and search.finds_nothing == last_matcher.all_distinct
        and counts.items_changed == counts.items_new == counts.items - last.counts.items
        and counts.items_new <= SIZES.bucket_rows  # Every task receives their hashes.
        and index.shards == state.section(StoredIndex).shards
    ):
        return runner
    graph = [it for it in runner.graph if it not in old_lists]
    return replace(runner, search=replace(search, scope=Scope(last.next_key)), graph=graph)


def find_duplicates(
    runner: SearchRunner, folder: str, scorer: OutlierScorer | None
) -> list[InspectedSegment]:
    """The steps of a search. It writes each segment's tables below `folder`."""
    segments, runner = runner.segments, scope.narrow(runner) if runner.search.scope else runner
    found, active = candidates.propose(runner, scorer), runner.segments
    assigned, rescored = [ShuffledRows()] * len(active), None
    # Old lists may not show the old groups, which a search of all items has to form again.
    regroups = runner.older and not (runner.search.scope or runner.search.finds_nothing)
    if regroups or any(it.rows for it in (*found.repeated, *found.near)):
        assigned = exact.broadcast(runner, found.hashes, groups.form_groups(runner, found))
    if scorer and found.closed_items:
        scores = runner.tasks(DuplicateSearch.receive, found.scores)
        parts = [(it.features, it.items, own) for it, own in zip(active, scores, strict=True)]
        features = [it.features for it in segments]
        rescored = scorer.score_micro_clusters(parts, features, found.closed_items, runner.executor)
    tables = runner.map(write_tables, active, found.scores, assigned, shared=[folder, rescored])
    written = {it.number: own for it, own in zip(active, tables, strict=True)}
    return [written.get(it.number) or InspectedSegment.unchanged(it) for it in segments]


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
    earlier: Mapping[Segment, tuple[EarlierFiles, ...]],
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
        buckets=max(bucket_count(count // _NARROW_ROWS), ceil(vector_bytes / _BUCKET_BYTES)),
        partition_rows=SIZES.duplicate_partition_rows,
        tiny_threshold=tiny_threshold(features),
    )
    signatures = {n: it.file for n, it in enumerate(findings.signatures)}
    segments = [
        SearchInput(n, it.content, it.features, items[n], signatures.get(n), earlier.get(it, ()))
        for n, it in enumerate(run.segments)
    ]
    index, graph, older = run.section(StoredIndex), _graph_files(run), None
    if graph and index.updates:
        built = replace(index, delta=None)
        older = OlderItems(ItemVectors(files, run.segments), built, index.delta)
    return SearchRunner(search, segments, graph, executor, older)


def _graph_files(run: RunState | Manifest) -> list[StoredFile]:
    return [it for it in run.tables.get("neighbors", ()) if it.rows and run.counts.items > 1]


def _choose_columns(state: RunState, matcher: Matcher, executor: Executor) -> Columns:
    if not matcher.compares_columns:
        return Columns()
    contents = [segment.content for segment in state.segments]

    def vote(batch: Sequence[StoredFile], items: int) -> list[Counter[str]]:
        return [matcher.vote(it, items) for it in batch]

    batches = spans(len(contents), _VOTES_PER_TASK)
    tasks = [call(vote, contents[it], state.counts.items) for it in batches]
    votes = executor.compute(tasks, "Reading columns", unit="parts")
    return Columns(*matcher.choose_columns(it for batch in votes for it in batch))


def _make_signatures(context: Context, state: RunState, matcher: Matcher) -> tuple[Signatures, ...]:
    """Each segment's signatures: the last run's where they are complete, and else new ones."""
    workspace, last = context.workspace, context.plan.previous
    if matcher.signature_step is None:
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
        tasks.append(segment_signatures(workspace, matcher, segment, reusable, path))
    rows = [segment.content.rows for segment in pending]
    made = Executor(context.progress).compute(tasks, matcher.signature_step, rows)
    found |= {segment.content: Signatures(*it) for segment, it in zip(pending, made, strict=True)}
    return tuple(found[segment.content] for segment in state.segments)


def files_by_segment(run: Manifest) -> dict[Segment, EarlierFiles]:
    # A segment's file of `duplicates`, if it has one, is named like that of `items`.
    beside = {it.path.replace("/duplicates/", "/items/"): it for it in run.tables["duplicates"]}
    return {
        segment: EarlierFiles(segment.content, items, beside.get(items.path))
        for segment, items in zip(run.segments, run.tables["items"], strict=True)
    }


def _earlier_files(
    last: Manifest | None, findings: Findings, segments: Sequence[Segment]
) -> dict[Segment, tuple[EarlierFiles, ...]]:
    """For each segment, the files of the last run whose comparisons still hold for its rows."""
    before = last.section(Findings) if last else Findings()
    settings = attrgetter("rules", "columns", "duplicate_distance")
    if last is None or settings(before) != settings(findings):
        return {}
    searched = files_by_segment(last)
    for segment, signatures in zip(last.segments, before.signatures, strict=False):
        if signatures.missing:
            del searched[segment]
    current = set(segments)
    rewritten = [old for old in searched if old not in current]

    def sources(new: Segment) -> list[Segment]:
        return [new] if new in searched else [old for old in rewritten if _overlap(old, new)]

    return {it: tuple(searched[old] for old in sources(it)) for it in segments}


def _overlap(one: Segment, other: Segment) -> bool:
    return one.keys[0] <= other.keys[1] and other.keys[0] <= one.keys[1]
