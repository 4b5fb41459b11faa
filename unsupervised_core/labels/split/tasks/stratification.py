"""Deal the open entries to the sides, evenly within each cluster and among the labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import getitem

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from numpy.typing import NDArray

from unsupervised_core.duplicates.tasks.inputs import places_in
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.labels.counts import MAX_CLASSES
from unsupervised_core.labels.split.kernels import OPEN, SIDES, TRAIN, Shares, deal, owed
from unsupervised_core.numerics.hash_sampling import scramble
from unsupervised_core.store.sql import query
from unsupervised_core.types import Integers


@dataclass(frozen=True)
class Dealer:
    ratios: tuple[float, float, float]
    seed: int
    buckets: int
    spread: Mapping[int, int]  # the clusters too large for one bucket, and how many each takes
    audited: Integers  # keys of the items whose labels no model learns from
    by_class: bool  # Otherwise it counts only that an item has a label, and not which.


@dataclass(frozen=True)
class _Teachers:
    """The nodes that give train one label of each class, if its share has room for them."""

    nodes: Integers
    unpinned: Shares  # the ratios that this leaves for the other labels


@dataclass(frozen=True)
class _Hand:
    """One bucket's units, in the order in which they are dealt."""

    nodes: Integers
    clusters: Integers  # rows of `within`
    sizes: Integers
    labelled: Integers
    pinned: NDArray[np.bool_]
    unpinned: Shares
    within: Shares

    def __sizeof__(self) -> int:  # Dask spills by size
        return 4 * self.nodes.nbytes


def deal_out(entries: Sequence[Delayed], dealer: Dealer) -> list[Delayed]:
    """The segment, position, side and leaks of the entries that have changed."""
    shared = share(dealer)
    buckets = exchange([call(_address, shared, it) for it in entries], dealer.buckets, by="bucket")
    counts = merged(_add, [call(_count_overall, it) for it in buckets])
    overall = call(owed, counts, np.array(dealer.ratios))
    classes = merged(_merge_classes, [call(_classes, it) for it in buckets])
    teachers = call(_teachers, shared, classes)
    changes = []
    # Each bucket takes over what the last one owes. Only that step waits, and it is compiled.
    for bucket in buckets:
        hand = call(_hand, shared, bucket, teachers)
        dealt = call(_deal, shared, hand, overall)
        changes.append(call(_changes, bucket, call(getitem, dealt, 0)))
        overall = call(getitem, dealt, 1)
    return changes


def _address(dealer: Dealer, entries: pa.Table) -> pa.Table:
    clusters = entries["cluster"].to_numpy()
    lots = (scramble(entries["node"].to_numpy(), dealer.seed + 1) >> np.uint64(1)).astype(np.int64)
    to = clusters.astype(np.int64)
    for cluster, parts in dealer.spread.items():
        to[clusters == cluster] += lots[clusters == cluster] % parts
    if not dealer.by_class:
        blanks = pc.utf8_slice_codeunits(entries["label"], 0, 0)
        entries = entries.drop_columns("label").append_column("label", blanks)
    audited = np.isin(entries["key"].to_numpy(), dealer.audited)
    entries = entries.drop_columns(["key", "group", "new"]).append_column("audited", [audited])
    return entries.append_column("lot", [lots]).append_column("bucket", [to % dealer.buckets])


def _classes(entries: pa.Table) -> pa.Table | None:
    """For each label: its count, whether train has it, and the node that could teach it."""
    return _merge_classes(
        query(
            """
            select label, 1::bigint as count, (side = $open)::bigint as open,
                side = $train and not (audited or leaks) as taught,
                if(side = $open and not audited, lot, null) as lot, node
            from entries where label is not null
            """,
            {"train": TRAIN, "open": OPEN},
            entries=entries,
        )
    )


def _merge_classes(*parts: pa.Table | None) -> pa.Table | None:
    if any(part is None for part in parts):
        return None
    classes = query(
        """
        select label, sum(count)::bigint as count, sum(open)::bigint as open,
            bool_or(taught) as taught, min(lot) as lot, arg_min(node, lot) as node
        from parts group by label
        """,
        parts=pa.concat_tables(parts),
    )
    return classes if len(classes) <= MAX_CLASSES else None


def _teachers(dealer: Dealer, classes: pa.Table | None) -> _Teachers:
    ratios = np.array(dealer.ratios)
    if classes is None or len(classes) > ratios[TRAIN] * classes["count"].to_numpy().sum():
        return _Teachers(np.empty(0, np.int64), ratios)
    nodes = query("select node from it where not taught and node is not null", it=classes)["node"]
    wanted = ratios * max(1, classes["open"].to_numpy().sum())
    wanted[TRAIN] = max(0, wanted[TRAIN] - len(nodes))
    return _Teachers(np.asarray(nodes, np.int64), wanted / (wanted.sum() or 1))


def _counts(entries: pa.Table, rows: Integers, length: int) -> Integers:
    """(length, SIDES): the entries that have a side, by the row that each counts for."""
    sides = entries["side"].to_numpy()
    placed = (sides >= 0) & (sides < SIDES)
    cells = rows[placed] * SIDES + sides[placed]
    return np.bincount(cells, minlength=length * SIDES).reshape(length, SIDES)


def _count_overall(entries: pa.Table) -> Integers:
    counts = _counts(entries, entries["label"].is_valid().to_numpy().astype(np.int64), 2)
    counts[0] += counts[1]
    return counts


def _add(*counts: Integers) -> Integers:
    return np.sum(counts, axis=0)


def _hand(dealer: Dealer, entries: pa.Table, teachers: _Teachers) -> _Hand:
    units = query(
        """
        select node, min(cluster) as cluster, count(*) as size, count(label) as labelled,
            min(label) as label
        from entries where side = $open group by node
        """,
        {"open": OPEN},
        entries=entries,
    )
    lots = scramble(units["node"].to_numpy(), dealer.seed)
    pinned = np.isin(units["node"].to_numpy(), teachers.nodes)
    # Free and small units go last, to even out what the others have left.
    units = query(
        "from units order by labelled = 0, cluster, pinned desc, size desc, label, lot",
        units=units.append_column("lot", [lots]).append_column("pinned", [pinned]),
    )
    clusters, rows = np.unique(entries["cluster"].to_numpy(), return_inverse=True)
    return _Hand(
        nodes=units["node"].to_numpy(),
        clusters=np.searchsorted(clusters, units["cluster"].to_numpy()),
        sizes=units["size"].to_numpy().copy(),
        labelled=units["labelled"].to_numpy().copy(),
        pinned=units["pinned"].to_numpy().copy(),
        unpinned=teachers.unpinned,
        within=owed(_counts(entries, rows, len(clusters)), np.array(dealer.ratios)),
    )


def _deal(dealer: Dealer, hand: _Hand, overall: Shares) -> tuple[pa.Table, Shares]:
    overall, ratios = overall.copy(), np.array(dealer.ratios)
    units = hand.clusters, hand.sizes, hand.labelled, hand.pinned
    sides = deal(*units, ratios, hand.unpinned, hand.within.copy(), overall)
    return pa.table({"node": hand.nodes, "side": sides.astype(np.int8)}), overall


def _changes(entries: pa.Table, dealt: pa.Table) -> pa.Table:
    entries = entries.filter(entries["changed"])
    sides = entries["side"].to_numpy().copy()
    is_open = sides == OPEN
    sides[is_open] = dealt["side"].to_numpy()[places_in(dealt, "node", entries["node"])[is_open]]
    return entries.select(["segment", "position", "leaks"]).append_column("side", [sides])
