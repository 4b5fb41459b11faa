"""Find the item that each new label means, and merge it with the labels that the store has.

Rows find their items by a hash join. A key counts if the row's content check or its id agrees with
the item, or if it has no check. So a spreadsheet may mangle the id, and the item may be renamed or
edited. Otherwise the id counts: alone if the row has no key, and else with the check, as for an
item that came back under a new key.

Every label has an origin: a file's name, the input's label column, or --merge-spellings. For each
item the store keeps the last label of every origin, as it was written, and the newest one counts.
So an origin that only repeats itself is known to be outdated, and undoes no later correction. The
copies of a file, such as "queue (1).csv", count as one origin, and so do all of Label Studio's
exports.
"""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import bucket_count, shuffle, shuffle_by_hash
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.current import count_values
from unsupervised_core.labels.keyed_table import PartitionWriter, repartition
from unsupervised_core.labels.queues.keys import CHECK_DIGITS
from unsupervised_core.labels.records import Labels, Work
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

MERGE_ORIGIN, LABEL_STUDIO_ORIGIN = "--merge-spellings", "Label Studio"
_COPY_SUFFIX = r"( ?\(\d+\)|( -)? [Cc]opy( \d+)?)+"  # as browsers and file managers add it
_VALUE = pa.list_(pa.struct({"origin": pa.string(), "label": pa.string()}))  # oldest first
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
    labels, outcomes = record_in_segments(
        context, before, dict(enumerate(matched)), "Recording labels", unknown, overwrite=overwrite
    )
    if labels.keyed != before.keyed:
        work = replace(work, labels=replace(labels, overridden=0, has_look_alikes=False))
    return work, outcomes


def record_in_segments(
    context: LabelContext,
    labels: Labels,
    rows: Mapping[int, Delayed],
    step: str,
    unknown: Sequence[Delayed] = (),
    *,
    overwrite: bool = False,
) -> tuple[Labels, Outcomes]:
    """Each segment's `rows` have key, id, hash, label, written, origin and line."""
    writer = share(PartitionWriter.of(context, "labels"))
    values, views, history = list(labels.keyed.partitions), list(labels.live), list(labels.history)
    tasks = [call(_record, writer, at, values[at], it, overwrite) for at, it in rows.items()]
    sizes = [context.manifest.segments[at].content.rows for at in rows] + [0] * len(unknown)
    results = context.executor.compute([*tasks, *unknown], step, sizes)
    counts, reported = Counter[str](), [_REPORTED.empty_table(), *results[len(rows) :]]
    for at, (outcomes, files) in zip(rows, results, strict=False):
        counts.update(outcomes.counts)
        reported.append(outcomes.reported)
        values[at], views[at] = files.get("values", values[at]), files.get("view", views[at])
        history += [files["history"]] if "history" in files else []
    table = replace(labels.keyed, partitions=tuple(values))
    labels = replace(labels, history=tuple(history), live=tuple(views), keyed=table)
    return labels, Outcomes(counts, pa.concat_tables(reported).sort_by("line"))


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
    tasks += [call(_count_labels, context.files, file) for file in table.absent]
    sizes = [file.rows for file in (*new, *table.absent)]
    results = context.executor.compute(tasks, "Listing the labels", sizes)
    views |= dict(zip(new, results, strict=False))
    live = tuple(views[file] for file in table.partitions)
    return replace(last, live=live, gone=sum(results[len(new) :]), keyed=table)


def _match_items(context: LabelContext, given: pa.Table) -> tuple[list[Delayed], list[Delayed]]:
    """For each segment the rows that mean its items, and in any number of parts the other rows."""
    files, segments, part_rows = context.files, context.manifest.segments, SIZES.bucket_rows
    # The rows go through scratch, since a task graph is no place for millions of them.
    given = given.select(GIVEN.names).cast(GIVEN)
    given = given.append_column("position", pa.arange(0, len(given)))
    folder = context.workspace.scratch_path(f"given/{secrets.token_hex(4)}")
    parts = [
        call(files.read_table, files.write_table(f"{folder}/{at}.parquet", given[at:][:part_rows]))
        for at in range(0, len(given), part_rows)
    ]
    items = [call(_read_items, files, it.content, at) for at, it in enumerate(segments)]
    matches: list[Delayed] = []
    for by in _JOIN_CONDITIONS:
        if len(parts) == 1:  # A broadcast join: few rows go to the items, which needn't move.
            matches += [call(_join, it, parts[0], by, part_rows) for it in items]
        elif by == "id" or given["key"].null_count < len(given):
            buckets = bucket_count(context.manifest.counts.items + len(given))
            inputs = shuffle_by_hash(items, buckets, by), shuffle_by_hash(parts, buckets, by)
            matches += [call(_join, *pair, by, part_rows) for pair in zip(*inputs, strict=True)]
    pairs = list(zip(parts, shuffle(matches, len(parts), by="part"), strict=True))
    matched = shuffle([call(_matched, *pair) for pair in pairs], len(segments), by="segment")
    return matched, [call(_unmatched, *pair) for pair in pairs]


def _read_items(files: Files, content: StoredFile, segment: int) -> pa.Table:
    return query(
        'select *, lower(left(hex(hash), $digits)) as "check", $segment::int as segment from items',
        {"segment": segment, "digits": CHECK_DIGITS},
        items=files.read_table(content, ["key", "id", "hash"]),
    )


def _join(items: pa.Table, given: pa.Table, by: str, part_rows: int) -> pa.Table:
    sql = f"""
        select given.position, item.key, item.id, item.hash, item.segment, $by = 'key' as by_key,
            (given.position // $part_rows)::int as part
        from given join item using ({by}) where {_JOIN_CONDITIONS[by]}
        """
    return query(sql, {"by": by, "part_rows": part_rows}, given=given, item=items)


def _matched(given: pa.Table, matches: pa.Table) -> pa.Table:
    sql = """
        select item.key, item.id, hash, segment, label, written, origin, line
        from given join item using (position)
        qualify row_number() over (partition by position order by by_key desc) = 1
        """
    return query(sql, given=given, item=matches)


def _unmatched(given: pa.Table, matches: pa.Table) -> pa.Table:
    sql = """
        select line, id, label, null::text as current, 'unknown' as outcome
        from given anti join matches using (position)
        """
    return query(sql, given=given, matches=matches)


def _view(stored: pa.Table) -> pa.Table:
    sql = "select id, value[-1].label as label, key from stored where label is not null"
    return query(sql, stored=stored)


def _write_view(writer: PartitionWriter, segment: int, values: StoredFile) -> StoredFile:
    return writer.write_view(segment, _view(writer.files.read_table(values)))


def _count_labels(files: Files, values: StoredFile) -> int:
    return len(_view(files.read_table(values)))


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
