"""Find the item that each new label means, and merge it with the labels that the store has.

Rows are looked up by their queue key, in just the segments whose range holds it. A key counts if
the row's `check` (the content hash's first digits) or its id agrees with the item, or if it has no
check. So a spreadsheet may mangle the id, and the item may be renamed or edited. The other rows are
looked up by id: alone if the row has no key, and else with the check, as for an item that came back
under a new key. Only the segments that get a label are written.

Every label has an origin: a file's name, the input's label column, or --merge-spellings. For each
item the store keeps the last label of every origin, as it was written, and the newest one counts.
So an origin that only repeats itself is known to be outdated, and undoes no later correction. The
copies of a file, such as "queue (1).csv", count as one origin, and so do all of Label Studio's
exports.
"""

import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import count_values, find_items
from unsupervised_core.labels.keyed_table import PartitionWriter, repartition
from unsupervised_core.labels.queues.keys import CHECK_DIGITS
from unsupervised_core.labels.records import Labels, Work
from unsupervised_core.types import StoredFile

MERGE_ORIGIN, LABEL_STUDIO_ORIGIN = "--merge-spellings", "Label Studio"
_COPY_SUFFIX = r"( ?\(\d+\)|( -)? [Cc]opy( \d+)?)+"  # as browsers and file managers add it
_VALUE = pa.list_(pa.struct({"origin": pa.string(), "label": pa.string()}))  # oldest first
_SMALL_ROWS, _SMALL_FILES = 1000, 16  # of the history; labels given one by one make a file each
_CHANGES = ("new", "corrected", "withdrawn")
_REPORTED = pa.schema(
    {"line": pa.int64()} | dict.fromkeys(("id", "label", "current", "outcome"), pa.string())
)
GIVEN = pa.schema(
    {
        "key": pa.int64(),
        "id": pa.string(),
        "check": pa.string(),
        "label": pa.string(),
        "written": pa.string(),  # the label before its spelling was merged
        "origin": pa.string(),
        "line": pa.int64(),
    }
)
_JOIN_CONDITIONS = {
    "key": 'given."check" is null or given."check" = item."check" or given.id = item.id',
    "id": 'given.key is null or given."check" = item."check"',
}


@dataclass(frozen=True)
class Outcomes:
    """What became of some labels.

    An outcome is new, corrected, withdrawn or unchanged, or else a reason to leave a row out:
    unknown (it means no item), conflict (its item is given another label too), or outdated.
    """

    counts: Counter[str]  # items by outcome, and as "overridden" the corrections of another origin
    reported: pa.Table  # the corrections and the rows left out, with the item's `current` label

    def rows(self, outcome: str) -> pa.Table:
        return self.reported.filter(pc.field("outcome") == outcome).drop_columns("outcome")


def record_labels(
    context: LabelContext, work: Work, given: pa.Table, *, overwrite: bool = False
) -> tuple[Work, Outcomes]:
    """Record rows with the columns of `GIVEN`. A null label withdraws the item's.

    Recording the same rows again leaves the work as it is. With `overwrite`, none is outdated.
    """
    if not len(given):
        return work, Outcomes(Counter(), _REPORTED.empty_table())
    before = repartition_labels(context, work.labels)
    matched, unknown = _match_items(context, given)
    # The rows go through scratch, since a task graph is no place for millions of them.
    files, folder = context.files, context.workspace.scratch_path(f"given/{secrets.token_hex(4)}")
    segments, starts, sizes = np.unique(matched["segment"], return_index=True, return_counts=True)
    rows = {
        at: call(files.read_table, files.write_table(f"{folder}/{at}", matched.slice(start, size)))
        for at, start, size in zip(segments.tolist(), starts, sizes, strict=True)
    }
    labels, outcomes = record_in_segments(context, before, rows, "Recording labels", overwrite)
    if labels.keyed != before.keyed:
        work = replace(work, labels=replace(labels, overridden=0, has_look_alikes=False))
    return work, replace(outcomes, reported=pa.concat_tables([outcomes.reported, unknown]))


def record_in_segments(
    context: LabelContext, labels: Labels, rows: Mapping[int, Delayed], step: str, overwrite: bool
) -> tuple[Labels, Outcomes]:
    """Each segment's `rows` have key, id, hash, label, written, origin and line."""
    writer = share(PartitionWriter.of(context, "labels"))
    values, views, history = list(labels.keyed.partitions), list(labels.live), list(labels.history)
    tasks = [call(_record, writer, at, values[at], it, overwrite) for at, it in rows.items()]
    sizes = [context.manifest.segments[at].content.rows for at in rows]
    results = context.executor.compute(tasks, step, sizes)
    counts, reported = Counter[str](), [_REPORTED.empty_table()]
    for at, (outcomes, files) in zip(rows, results, strict=True):
        counts.update(outcomes.counts)
        reported.append(outcomes.reported)
        values[at], views[at] = files.get("values", values[at]), files.get("view", views[at])
        history += [files["history"]] if "history" in files else []
    table, history = replace(labels.keyed, partitions=tuple(values)), _compacted(context, history)
    labels = replace(labels, history=tuple(history), live=tuple(views), keyed=table)
    return labels, Outcomes(counts, pa.concat_tables(reported).sort_by("line"))


def _compacted(context: LabelContext, history: list[StoredFile]) -> list[StoredFile]:
    """Merge the small files at the history's end. Each commit lists them all, and is kept."""
    small = list(takewhile(lambda it: it.rows < _SMALL_ROWS, reversed(history)))[::-1]
    if len(small) <= _SMALL_FILES:
        return history
    rows = pa.concat_tables(map(context.files.read_table, small), promote_options="permissive")
    path = f"{context.workspace.new_work_folder('labels')}/merged.parquet"
    return [*history[: -len(small)], context.files.write_table(path, rows)]


def repartition_labels(context: LabelContext, labels: Labels | None) -> Labels:
    """The labels, arranged by this run's segments."""
    last = replace(labels or Labels((), (), ""), items=context.items_version)
    table = repartition(context, last.keyed, _VALUE, "labels")
    if table == last.keyed:
        return last
    writer = share(PartitionWriter.of(context, "labels"))
    views = dict(zip(last.keyed.partitions, last.live, strict=True))
    new = {file: at for at, file in enumerate(table.partitions) if file not in views}
    tasks = [call(_write_view, writer, at, file) for file, at in new.items()]
    written = context.executor.compute(tasks, "Listing the labels", unit="parts")
    views |= zip(new, written, strict=True)
    gone = sum(len(_view(context.files.read_table(file))) for file in table.absent)
    return replace(last, live=tuple(views[it] for it in table.partitions), gone=gone, keyed=table)


def _match_items(context: LabelContext, given: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The rows that mean an item, sorted by its `segment`, and the outcomes of the other rows."""
    given, matched = given.select(GIVEN.names).cast(GIVEN), []
    given = given.append_column("position", pa.arange(0, len(given)))
    for by, condition in _JOIN_CONDITIONS.items():
        items = find_items(context.files, context.manifest, by, pc.unique(given[by]).drop_null())
        sql = f"""
            with item as (select *, lower(left(hex(hash), {CHECK_DIGITS})) as "check" from items)
            select position, item.key, item.id, hash, segment, label, written, origin, line
            from given join item using ({by}) where {condition}
            """
        matched.append(query(sql, given=given, items=items))
        given = given.filter(~np.isin(given["position"], matched[-1]["position"]))
    unknown = query(
        "select line, id, label, null::text as current, 'unknown' as outcome from it", it=given
    )
    return pa.concat_tables(matched).sort_by("segment"), unknown.cast(_REPORTED)


def _view(stored: pa.Table) -> pa.Table:
    """A partition's rows of the table `labels`."""
    sql = "select id, value[-1].label as label, key from stored where label is not null"
    return query(sql, stored=stored)


def _write_view(writer: PartitionWriter, segment: int, values: StoredFile) -> StoredFile:
    return writer.write_view(segment, _view(writer.files.read_table(values)))


def _record(
    writer: PartitionWriter, segment: int, values: StoredFile, rows: pa.Table, overwrite: bool
) -> tuple[Outcomes, dict[str, StoredFile]]:
    """Return the outcomes, and those of the segment's files that are new."""
    if not len(rows):
        return Outcomes(Counter(), _REPORTED.empty_table()), {}
    stored = writer.files.read_table(values)
    items, outcome = _compare(stored, rows, overwrite), pc.field("outcome")
    counts = count_values(items["outcome"])
    counts["overridden"] = len(items.filter((outcome == "corrected") & pc.field("other_origin")))
    sql = """
        select line, items.id, rows.label, current, outcome
        from rows join items using (key) where outcome in ('conflict', 'outdated', 'corrected')
        """
    outcomes, files = Outcomes(counts, query(sql, rows=rows, items=items).cast(_REPORTED)), {}
    # An origin that only agrees is recorded too, or it could later undo a correction.
    agrees = (pc.field("label") == pc.field("current")) & ~pc.field("repeats")
    if len(recorded := items.filter(outcome.isin(_CHANGES) | ((outcome == "unchanged") & agrees))):
        stored = _updated(stored, recorded)
        files["values"] = writer.write_values(segment, stored)
    if len(changes := items.filter(outcome.isin(_CHANGES))):
        files["view"] = writer.write_view(segment, _view(stored))
        events = query(
            "select id, label, origin, key, lower(hex(hash)) as hash from it", it=changes
        )
        files["history"] = writer.write_history(segment, events, time_column=2)
    return outcomes, files


def _compare(stored: pa.Table, rows: pa.Table, overwrite: bool) -> pa.Table:
    """One row for each item among the rows, with its outcome."""

    def source_of(origin: str) -> str:
        pattern = rf"^({LABEL_STUDIO_ORIGIN}): .*|{_COPY_SUFFIX}(\.\w+)$"
        return rf"regexp_replace({origin}, '{pattern}', '\1\5')"

    return query(
        f"""
        with given as (
            select key, any_value(id) as id, any_value(hash) as hash, min(label) as label,
                min(coalesce(written, label)) as spelling, min(origin) as origin,
                min(label) != max(label) or count(label) not in (0, count(*)) as differs
            from rows group by key)
        select given.* exclude (differs), value[-1].label as current,
            value[-1].origin != origin as other_origin,
            coalesce(list_contains(value, {{origin: origin, label: spelling}}), false) as repeats,
            list_filter(value, lambda it: {source_of("it.origin")} = {source_of("origin")}) as own,
            repeats or (len(own) > 0 and own[-1].label is not distinct from spelling) as is_old,
            value[-1].origin = $merge_origin and value[-2].label = spelling as is_merged,
            case when differs then 'conflict'
                 when label is not distinct from current then 'unchanged'
                 when is_old and not $overwrite and spelling is distinct from current
                     then if(is_merged, 'unchanged', 'outdated')
                 when label is null then 'withdrawn'
                 when current is null then 'new' else 'corrected' end as outcome
        from given left join stored using (key) order by key
        """,
        {"overwrite": overwrite, "merge_origin": MERGE_ORIGIN},
        stored=stored,
        rows=rows,
    )


def _updated(stored: pa.Table, recorded: pa.Table) -> pa.Table:
    return query(
        """
        select key, recorded.id, recorded.hash,
            list_concat(
                list_filter(value, lambda it: it.origin not in (recorded.origin, $merge_origin)),
                [{origin: recorded.origin, label: spelling}],
                if(spelling != label, [{origin: $merge_origin, label: label}], [])) as value
        from recorded left join stored using (key)
        union all
        from stored anti join recorded using (key)
        order by key
        """,
        {"merge_origin": MERGE_ORIGIN},
        stored=stored,
        recorded=recorded,
    )
