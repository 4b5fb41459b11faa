"""Give every item a split, and keep it from run to run.

An item never changes its split. A new item follows its near duplicates, and without any it goes to
the split that its cluster is shortest of. If it has near duplicates in two splits, it is excluded,
and so are its later copies. If an edit or a new model makes near duplicates of old items in two
splits, some are marked as `leaks`: the minority of a group, or else the item in train before the
one in validation, and that before the one in test.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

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
from unsupervised_core.labels.split.tasks import (
    StratificationSpec,
    apply_group_constraints,
    stratify_items,
)
from unsupervised_core.types import StoredFile

_VALUE = pa.struct({"side": pa.int8(), "leaks": pa.bool_()})  # `side` is an index into SPLIT_NAMES
_LISTED_IDS = 20  # of the items that a commit records as newly excluded, or newly leaking


@dataclass(frozen=True)
class _SplitSegment:
    values: StoredFile
    view: StoredFile
    history: StoredFile | None
    counts: Counter[str]
    leaks: int
    newly_excluded: SetAside
    newly_leaking: SetAside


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
    segments, buckets = context.segments(Work(work.labels)), bucket_count(manifest.counts.items)

    items = [call(_read_items, *it) for it in zip(segments, groups, table.partitions, strict=True)]
    items = apply_group_constraints(items, links, buckets)
    changes = stratify_items(items, _stratification_spec(context, work, last.ratios, buckets))
    views = dict(zip(last.keyed.partitions, last.live, strict=True))
    writer = share(PartitionWriter.of(context, "splits"))
    parts = zip(
        segments, table.partitions, shuffle(changes, len(segments), by="segment"), strict=True
    )
    tasks = [
        call(_write_segment, writer, manifest.run, segment, values, views.get(values), changed)
        for segment, values, changed in parts
    ]
    written = context.executor.compute(tasks, "Splitting", [it.items.rows for it in segments])
    splits = Splits(
        history=(*last.history, *(it.history for it in written if it.history)),
        live=tuple(it.view for it in written),
        items=context.items_version,
        ratios=last.ratios,
        counts={name: sum(it.counts[name] for it in written) for name in SPLIT_NAMES},
        leaks=sum(it.leaks for it in written),
        run=manifest.run,
        newly_excluded=_merged([it.newly_excluded for it in written]),
        newly_leaking=_merged([it.newly_leaking for it in written]),
        keyed=replace(table, partitions=tuple(it.values for it in written)),
        compared=tuple(segment.features.path for segment in segments),
        threshold=threshold,
    )
    return replace(work, splits=splits)


def _stratification_spec(
    context: LabelContext, work: Work, ratios: Iterable[float], buckets: int
) -> StratificationSpec:
    parts = {it["cluster"]: bucket_count(it["size"]) for it in context.cluster_sizes().to_pylist()}
    large = {cluster: count for cluster, count in parts.items() if count > 1}
    audit_keys, by_class = context.audit_keys(work), labels_are_classes(context, work)
    return StratificationSpec(np.array(ratios), context.seed, buckets, large, audit_keys, by_class)


def _read_items(segment: LabelSegment, groups: StoredFile, values: StoredFile) -> pa.Table:
    files = segment.files
    items = files.read_table(groups, ["key", "duplicate_group", "cluster"])
    labels = read_given(files, segment.labels, items["key"].combine_chunks())
    items = items.append_column("hash", files.read_table(segment.content, ["hash"])["hash"])
    return query(
        """
        select key, hash(hash) as hash, coalesce(duplicate_group, key) as "group",
            cluster::bigint as cluster, label, $segment::int as segment, position::int as position,
            value.side as split, value.leaks
        from items left join stored using (key)
        """,
        {"segment": segment.number},
        items=items.append_column("label", labels).append_column(
            "position", pa.arange(0, len(items))
        ),
        stored=files.read_table(values, ["key", "value"]),
    )


def _write_segment(
    writer: PartitionWriter,
    run: str,
    segment: LabelSegment,
    values: StoredFile,
    view: StoredFile | None,
    changes: pa.Table,
) -> _SplitSegment:
    items = segment.files.read_table(segment.content, ["key", "id", "hash"])
    rows = query(
        """
        select key, id, hash, coalesce(changes.split, value.side) as side,
            coalesce(changes.leaks, value.leaks) as leaks, changes.split is not null as changed
        from items left join changes using (position) left join stored using (key) order by position
        """,
        items=items.append_column("position", pa.arange(0, len(items))),
        changes=changes,
        stored=segment.files.read_table(values, ["key", "value"]),
    )
    names = pa.array(SPLIT_NAMES).take(rows["side"])
    public = pa.table(
        {"id": rows["id"], "split": names, "leaks": rows["leaks"], "key": rows["key"]}
    )
    changed, history = public.filter(rows["changed"]), None
    if len(changed):
        stored = query("select key, id, hash, {side: side, leaks: leaks} as value from it", it=rows)
        values = writer.write_values(segment.number, stored)
        events = changed.append_column("run", pa.repeat(run, len(changed)))
        history = writer.write_history(segment.number, events, events.num_columns)
    if len(changed) or not view:
        view = writer.write_view(segment.number, public)
    excluded = _set_aside(changed.filter(pc.field("split") == "excluded"))
    leaking = _set_aside(changed.filter(changed["leaks"]))
    leaks = rows["leaks"].combine_chunks().true_count
    return _SplitSegment(values, view, history, count_values(names), leaks, excluded, leaking)


def _set_aside(rows: pa.Table) -> SetAside:
    return SetAside(len(rows), tuple(rows["id"][:_LISTED_IDS].to_pylist()))


def _merged(parts: list[SetAside]) -> SetAside:
    ids = tuple(id for part in parts for id in part.ids)
    return SetAside(sum(part.count for part in parts), ids[:_LISTED_IDS])
