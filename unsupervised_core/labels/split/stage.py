"""Give every item a split, and keep it from run to run.

An item never changes its split. A new item follows its near duplicates, and without any it goes to
the split that its cluster is shortest of. If it has near duplicates in two splits, it is excluded,
and so are its later copies. If an edit or a new model makes near duplicates of old items in two
splits, some are marked as `leaks`: the minority of a group, or else the item in train before the
one in validation, and that before the one in test. None of this waits for a later night.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.near import find_near_duplicates
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.engine.shuffle import bucket_count, shuffle
from unsupervised_core.engine.sql import query
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.current import count_values, read_given
from unsupervised_core.labels.keyed_table import PartitionWriter, repartition
from unsupervised_core.labels.predict.stage import labels_are_classes
from unsupervised_core.labels.records import SPLIT_NAMES, SetAside, Splits, Work
from unsupervised_core.labels.split.tasks import StratificationSpec, assign_splits
from unsupervised_core.types import StoredFile

_VALUE = pa.struct({"side": pa.int8(), "leaks": pa.bool_()})  # `side` is an index into SPLIT_NAMES
_LISTED_IDS = 20  # of the items that a commit records as newly excluded, or newly leaking


def split_afresh(context: LabelContext, work: Work, ratios: tuple[float, float, float]) -> Work:
    """Split all items anew. Only the history remains of any earlier split."""
    history = work.splits.history if work.splits else ()
    return update_splits(context, replace(work, splits=Splits(history, (), "", ratios)))


def update_splits(context: LabelContext, work: Work) -> Work:
    """Give the run's new items their splits."""
    last, manifest = work.splits, context.manifest
    if last is None or last.items == context.items_version:
        return work
    table = repartition(context, last.keyed, _VALUE, "splits")
    threshold = manifest.section(Findings).duplicate_distance
    compared = last.compared if last.threshold == threshold else ()
    progress = context.executor.progress
    groups, links = find_near_duplicates(context.workspace, manifest, progress, compared)
    segments = context.segments(Work(work.labels))

    items = [call(_read_items, *it) for it in zip(segments, groups, table.partitions, strict=True)]
    changes = assign_splits(items, links, _stratification_spec(context, work, last.ratios))
    changes = shuffle(changes, len(segments), by="segment")
    views = dict(zip(last.keyed.partitions, last.live, strict=True))
    writer = share(PartitionWriter.of(context, "splits"))
    tasks = [
        call(_write_segment, writer, manifest.run, segment, values, views.get(values), changed)
        for segment, values, changed in zip(segments, table.partitions, changes, strict=True)
    ]
    written = context.executor.compute(tasks, "Splitting", [it.items.rows for it in segments])
    values, live, history, tallies, marked = zip(*written, strict=True)
    counts = sum(tallies, Counter[str]())
    excluded, leaking = (_merged(it) for it in zip(*marked, strict=True))
    splits = Splits(
        history=(*last.history, *filter(None, history)),
        live=live,
        items=context.items_version,
        ratios=last.ratios,
        counts={name: counts[name] for name in SPLIT_NAMES},
        leaks=counts["leaks"],
        run=manifest.run,
        newly_excluded=excluded,
        newly_leaking=leaking,
        keyed=replace(table, partitions=values),
        compared=tuple(segment.features.path for segment in segments),
        threshold=threshold,
    )
    return replace(work, splits=splits)


def _stratification_spec(
    context: LabelContext, work: Work, ratios: Iterable[float]
) -> StratificationSpec:
    parts = {it["cluster"]: bucket_count(it["size"]) for it in context.cluster_sizes().to_pylist()}
    large = {cluster: count for cluster, count in parts.items() if count > 1}
    audit_keys, by_class = context.audit_keys(work), labels_are_classes(context, work)
    buckets = bucket_count(context.manifest.counts.items)
    return StratificationSpec(np.array(ratios), context.seed, buckets, large, audit_keys, by_class)


def _read_items(segment: LabelSegment, groups: StoredFile, values: StoredFile) -> pa.Table:
    files = segment.files
    items = files.read_table(groups, ["key", "duplicate_group", "cluster"])
    labels = read_given(files, segment.labels, items["key"].combine_chunks())
    hashes = files.read_table(segment.content, ["hash"])["hash"]
    columns = {"hash": hashes, "label": labels, "position": pa.arange(0, len(items))}
    return query(
        """
        select key, hash(hash) as hash, coalesce(duplicate_group, key) as "group",
            cluster::bigint as cluster, label, $segment::int as segment, position::int as position,
            value.side as split, value.leaks,
            value is not null and duplicate_group is null and label is null as only_counts
        from items left join stored using (key)
        """,
        {"segment": segment.number},
        items=pa.table(dict(zip(items.column_names, items.columns, strict=True)) | columns),
        stored=files.read_table(values, ["key", "value"]),
    )


def _write_segment(
    writer: PartitionWriter,
    run: str,
    segment: LabelSegment,
    values: StoredFile,
    view: StoredFile | None,
    changes: pa.Table,
) -> tuple[StoredFile, StoredFile, StoredFile | None, Counter[str], list[SetAside]]:
    """Return its three files, its counts, and the items that are newly excluded or leaking."""
    history, marked = None, [SetAside(), SetAside()]
    if view and not len(changes):
        public = segment.files.read_table(view, ["split", "leaks"])
    else:
        items = segment.files.read_table(segment.content, ["key", "id", "hash"])
        rows = query(
            """
            select key, id, hash, if(split is null, value, {side: split, leaks: leaks}) as value,
                split is not null as changed
            from items left join changes using (position) left join stored using (key)
            order by position
            """,
            items=items.append_column("position", pa.arange(0, len(items))),
            changes=changes,
            stored=segment.files.read_table(values, ["key", "value"]),
        )
        sql = "select id, $names[value.side + 1] as split, value.leaks, key from rows"
        public = query(sql, {"names": list(SPLIT_NAMES)}, rows=rows)
        view = writer.write_view(segment.number, public)
        if len(changed := public.filter(rows["changed"])):
            values = writer.write_values(segment.number, rows.drop_columns("changed"))
            events = changed.append_column("run", pa.repeat(run, len(changed)))
            history = writer.write_history(segment.number, events, events.num_columns)
            tests = pc.field("split") == "excluded", pc.field("leaks")
            marked = [_set_aside(changed.filter(it)) for it in tests]
    counts = count_values(public["split"]) + Counter(leaks=pc.sum(public["leaks"]).as_py())
    return values, view, history, counts, marked


def _set_aside(rows: pa.Table) -> SetAside:
    return SetAside(len(rows), tuple(rows["id"][:_LISTED_IDS].to_pylist()))


def _merged(parts: Sequence[SetAside]) -> SetAside:
    ids = tuple(id for part in parts for id in part.ids)
    return SetAside(sum(part.count for part in parts), ids[:_LISTED_IDS])
