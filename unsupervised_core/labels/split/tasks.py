"""The Dask graph of a split: group constraints first, then stratification.

Both work on rows of items: key, hash, "group" (of near duplicates), cluster, label, segment,
position, and the `split` and `leaks` so far, which are null for a new item. The constraints give
items that must stay together one `node`: a whole group if all of it is new, and otherwise the equal
items of one split.

An old item without a label or a near duplicate can only count towards its cluster's shares. So such
items are not shuffled: one row stands for all that count alike, with their number as its `weight`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import shuffle, shuffle_by_hash
from unsupervised_core.engine.sql import find_rows, query
from unsupervised_core.engine.tasks import call, share, tree_reduce
from unsupervised_core.labels.encoding import MAX_CLASSES
from unsupervised_core.labels.split import kernels
from unsupervised_core.labels.split.kernels import EXCLUDED, SPLITS, TRAIN, UNASSIGNED
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.types import Doubles, Integers


@dataclass(frozen=True)
class StratificationSpec:
    ratios: Doubles
    seed: int
    buckets: int
    large_clusters: Mapping[int, int]  # those too large for one bucket, and how many each takes
    audit_keys: Integers
    by_class: bool  # Otherwise it matters only that an item has a label, and not which.

    def place(self, nodes: Integers, clusters: Integers) -> tuple[Integers, Integers]:
        """Each node's random rank, and its bucket."""
        ranks = (hash_keys(nodes, self.seed + 1) >> np.uint64(1)).astype(np.int64)
        to = clusters.astype(np.int64)
        for cluster, parts in self.large_clusters.items():
            to[clusters == cluster] += ranks[clusters == cluster] % parts
        return ranks, to % self.buckets


def assign_splits(
    items: Sequence[Delayed], links: Sequence[Delayed], spec: StratificationSpec
) -> list[Delayed]:
    """Return the segment, position, split and leaks of each item that is new or has changed.

    `links` join near duplicates of different groups.
    """
    shared, all_links = share(spec), tree_reduce(_concatenate, links) if links else None
    items = [call(_aggregate_old_items, shared, it, all_links) for it in items]
    items = [call(_follow_groups, it) for it in shuffle_by_hash(items, spec.buckets, '"group"')]
    if all_links is not None:  # Few items have a link, so one task can follow them all.
        ends = tree_reduce(_concatenate, [call(_linked_items, it, all_links) for it in items])
        decided = call(_follow_links, ends, all_links)
        items = [call(_apply_decisions, it, decided) for it in items]
    return _stratify(items, spec)


def _aggregate_old_items(
    spec: StratificationSpec, items: pa.Table, links: pa.Table | None
) -> pa.Table:
    keys, clusters = items["key"].to_numpy(), items["cluster"].to_numpy()
    only_counts = items["only_counts"].to_numpy()
    if links and only_counts.any():
        only_counts = only_counts & ~np.isin(keys, np.concatenate([links["a"], links["b"]]))
    rows, weights = np.flatnonzero(only_counts), (~only_counts).astype(np.int64)
    strata = clusters[rows] * spec.buckets + spec.place(keys[rows], clusters[rows])[1]
    cells = strata * (EXCLUDED + 1) + items["split"].take(rows).to_numpy()
    _, firsts, counts = np.unique(cells, return_index=True, return_counts=True)
    weights[rows[firsts]] = counts
    return items.append_column("weight", [weights]).filter(weights > 0)


def _follow_groups(items: pa.Table) -> pa.Table:
    """A group's split is that of most of its old members. New ones follow, and the others leak.

    The rows gain `node`, `new` and `changed`. The UNASSIGNED rows of a node share a `cluster`.
    """
    return query(
        """
        with shared as (select "group" from items group by all having count(*) > 1),
        members as (from items semi join shared using ("group")),
        votes as (
            select "group", split, count(*) as count from members
            where split != $excluded and not leaks group by all),
        chosen as (
            select "group", arg_max(split, (count, split)) as majority from votes group by all),
        described as (
            select *, split is null as new, count(split) over whole = 0 as all_new,
                bool_or(split = $excluded) over (partition by "group", hash) as copy_is_excluded,
                min(key) over (partition by "group", hash, split, leaks) as first_copy,
                min(key) over whole as first, arg_min(cluster, key) over whole as first_cluster,
                coalesce(split not in (majority, $excluded) and not leaks, false) as outvoted
            from members left join chosen using ("group") window whole as (partition by "group"))
        select key, if(all_new, first, first_copy) as node,
            if(all_new, first_cluster, cluster) as cluster, label, segment, position, weight, new,
            case when not new then split when all_new then $unassigned
                 when copy_is_excluded then $excluded else coalesce(majority, $excluded)
            end::tinyint as split,
            coalesce(leaks, false) or outvoted as leaks, new or outvoted as changed
        from described
        union all
        select key, key, cluster, label, segment, position, weight, split is null,
            coalesce(split, $unassigned)::tinyint, coalesce(leaks, false), split is null
        from items anti join shared using ("group")
        """,
        {"excluded": EXCLUDED, "unassigned": UNASSIGNED},
        items=items,
    )


def _concatenate(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables)


def _linked_items(items: pa.Table, links: pa.Table) -> pa.Table:
    return items.filter(np.isin(items["key"], np.concatenate([links["a"], links["b"]])))


def _follow_links(ends: pa.Table, links: pa.Table) -> pa.Table:
    nodes = query("select distinct on (node) * from ends order by node, key", ends=ends)
    rows = find_rows(nodes, "node", ends["node"])
    pairs = np.stack([rows[find_rows(ends, "key", links[end])] for end in "ab"], axis=1)
    splits = np.where(
        nodes["leaks"].to_numpy(), EXCLUDED, nodes["split"].to_numpy().astype(np.int64)
    )
    splits, roots, leaks = kernels.propagate_splits(splits, nodes["new"].to_numpy(), pairs)
    columns = {"root": nodes["node"].take(roots), "root_cluster": nodes["cluster"].take(roots)}
    columns |= {"split": splits.astype(np.int8), "leaks": leaks}
    return pa.table({"node": nodes["node"], **columns})


def _apply_decisions(items: pa.Table, decisions: pa.Table) -> pa.Table:
    return query(
        """
        select items.* replace (
            coalesce(root, node) as node,
            if(decided.split = $unassigned, root_cluster, cluster) as cluster,
            if(new, coalesce(decided.split, items.split), items.split) as split,
            items.leaks or coalesce(decided.leaks, false) as leaks,
            changed or coalesce(decided.leaks, false) as changed)
        from items left join decided using (node)
        """,
        {"unassigned": UNASSIGNED},
        items=items,
        decided=decisions,
    )


def _stratify(items: Sequence[Delayed], spec: StratificationSpec) -> list[Delayed]:
    shared = share(spec)
    buckets = shuffle([call(_with_bucket, shared, it) for it in items], spec.buckets, by="bucket")
    counts = tree_reduce(lambda *parts: sum(parts), [call(_count_overall, it) for it in buckets])
    overall = call(kernels.deficits, counts, spec.ratios)
    classes = tree_reduce(_merge_classes, [call(_count_classes, it) for it in buckets])
    pins: Any = call(_pin_to_train, spec.ratios, classes)
    changes = []
    # Each bucket takes over the last one's deficits. Only that step waits, and it is compiled.
    for bucket in buckets:
        groups = call(_ordered_groups, shared, bucket, pins[0])
        assigned: Any = call(_assign, spec.ratios, pins[1], groups, overall)
        changes.append(call(_changed_items, bucket, assigned[0]))
        overall = assigned[1]
    return changes


def _with_bucket(spec: StratificationSpec, items: pa.Table) -> pa.Table:
    ranks, buckets = spec.place(items["node"].to_numpy(), items["cluster"].to_numpy())
    if not spec.by_class:
        blanks = pc.utf8_slice_codeunits(items["label"], 0, 0)
        items = items.drop_columns("label").append_column("label", blanks)
    in_audit = np.isin(items["key"].to_numpy(), spec.audit_keys)
    items = items.drop_columns(["key", "new"]).append_column("in_audit", [in_audit])
    return items.append_column("rank", [ranks]).append_column("bucket", [buckets])


def _count_classes(items: pa.Table) -> pa.Table:
    """For each label: its counts, whether models learn it, and a node that could go to train."""
    sql = """
        select label, 1::bigint as count, (split = $unassigned)::bigint as unassigned,
            split = $train and not (in_audit or leaks) as is_learned,
            if(split = $unassigned and not in_audit, rank, null) as rank, node
        from items where label is not null
        """
    return _merge_classes(query(sql, {"train": TRAIN, "unassigned": UNASSIGNED}, items=items))


def _merge_classes(*parts: pa.Table) -> pa.Table:
    sql = """
        select label, sum(count)::bigint as count, sum(unassigned)::bigint as unassigned,
            bool_or(is_learned) as is_learned, min(rank) as rank, arg_min(node, rank) as node
        from parts group by label order by label limit $most + 1
        """
    return query(sql, {"most": MAX_CLASSES}, parts=pa.concat_tables(parts))


def _pin_to_train(ratios: Doubles, classes: pa.Table) -> tuple[Integers, Doubles]:
    """The nodes that give train a label of each class, if it has room, and the others' ratios."""
    if len(classes) > min(MAX_CLASSES, ratios[TRAIN] * classes["count"].to_numpy().sum()):
        return np.empty(0, np.int64), ratios
    nodes = query("select node from it where not is_learned and node is not null", it=classes)
    wanted = ratios * max(1, classes["unassigned"].to_numpy().sum())
    wanted[TRAIN] = max(0, wanted[TRAIN] - len(nodes))
    return np.asarray(nodes["node"], np.int64), wanted / (wanted.sum() or 1)


def _count_splits(items: pa.Table, strata: Integers, length: int) -> Integers:
    """(length, SPLITS): the items that have a split already, by their stratum."""
    splits = items["split"].to_numpy()
    assigned = kernels.is_split(splits)
    cells = strata[assigned] * SPLITS + splits[assigned]
    counts = np.bincount(cells, items["weight"].to_numpy()[assigned], length * SPLITS)
    return counts.astype(np.int64).reshape(length, SPLITS)


def _count_overall(items: pa.Table) -> Integers:
    """(2, SPLITS): all items, and the labelled ones."""
    counts = _count_splits(items, items["label"].is_valid().to_numpy().astype(np.int64), 2)
    counts[0] += counts[1]
    return counts


def _ordered_groups(
    spec: StratificationSpec, items: pa.Table, pinned: Integers
) -> tuple[pa.Table, Doubles]:
    """A bucket's unassigned nodes in the order to assign them, and its clusters' deficits."""
    nodes = items["node"].to_numpy()
    clusters, strata = np.unique(items["cluster"].to_numpy(), return_inverse=True)
    columns = {"rank": hash_keys(nodes, spec.seed), "pinned": np.isin(nodes, pinned)}
    rows = pa.table({it: items[it] for it in ("node", "split", "label")} | columns)
    # Unpinned and small groups go last, to even out what the others have left.
    sql = """
        select node, min(stratum) as cluster, count(*) as size, count(label) as labelled, pinned
        from it where split = $unassigned group by node, pinned, rank
        order by labelled = 0, cluster, pinned desc, size desc, min(label), rank
        """
    groups = query(sql, {"unassigned": UNASSIGNED}, it=rows.append_column("stratum", [strata]))
    return groups, kernels.deficits(_count_splits(items, strata, len(clusters)), spec.ratios)


def _assign(
    ratios: Doubles, unpinned_ratios: Doubles, ordered: tuple[pa.Table, Doubles], overall: Doubles
) -> tuple[pa.Table, Doubles]:
    (groups, by_cluster), overall = ordered, overall.copy()
    strata, sizes, labelled, pinned = map(np.array, groups.columns[1:])
    splits = kernels.stratify(
        strata, sizes, labelled, pinned, ratios, unpinned_ratios, by_cluster.copy(), overall
    )
    return pa.table({"node": groups["node"], "split": splits.astype(np.int8)}), overall


def _changed_items(items: pa.Table, assigned: pa.Table) -> pa.Table:
    items = items.filter(items["changed"])
    splits, rows = items["split"].to_numpy().copy(), find_rows(assigned, "node", items["node"])
    unassigned = splits == UNASSIGNED
    splits[unassigned] = assigned["split"].to_numpy()[rows[unassigned]]
    return items.select(["segment", "position", "leaks"]).append_column("split", [splits])
