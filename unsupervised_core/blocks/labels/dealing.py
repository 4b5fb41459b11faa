"""Deal the open entries to the sides, evenly within each cluster and among the labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.blocks.exchange import exchange
from unsupervised_core.blocks.findings.scene import places_in
from unsupervised_core.blocks.tasks import call, merged, share
from unsupervised_core.numerics.labels.sides import OPEN, SIDES, Shares, deal, owed
from unsupervised_core.numerics.lots import scramble
from unsupervised_core.store.sql import query
from unsupervised_core.types import Integers


@dataclass(frozen=True)
class Dealer:
    ratios: tuple[float, float, float]
    seed: int
    buckets: int
    spread: Mapping[int, int]  # the clusters too large for one bucket, and how many each takes


@dataclass(frozen=True)
class _Hand:
    """One bucket's units, in the order in which they are dealt."""

    nodes: Integers
    clusters: Integers  # rows of `within`
    sizes: Integers
    labelled: Integers
    within: Shares

    def __sizeof__(self) -> int:  # Dask spills by size
        return 4 * self.nodes.nbytes


def deal_out(entries: Sequence[Delayed], dealer: Dealer) -> list[Delayed]:
    """The segment, position, side and leaks of the entries that have changed."""
    shared = share(dealer)
    buckets = exchange([call(_address, shared, it) for it in entries], dealer.buckets, by="bucket")
    counts = merged(_add, [call(_count_overall, it) for it in buckets])
    overall = call(owed, counts, np.array(dealer.ratios))
    changes = []
    # Each bucket takes over what the last one owes. Only that step waits, and it is compiled.
    for bucket in buckets:
        hand = call(_hand, shared, bucket)
        dealt = call(_deal, shared, hand, overall)
        changes.append(call(_changes, bucket, dealt[0]))
        overall = dealt[1]
    return changes


def _address(dealer: Dealer, entries: pa.Table) -> pa.Table:
    clusters = entries["cluster"].to_numpy()
    lots = (scramble(entries["node"].to_numpy(), dealer.seed + 1) >> np.uint64(1)).astype(np.int64)
    to = clusters.astype(np.int64)
    for cluster, parts in dealer.spread.items():
        to[clusters == cluster] += lots[clusters == cluster] % parts
    entries = entries.drop_columns(["key", "group", "new"])
    return entries.append_column("bucket", [to % dealer.buckets])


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


def _hand(dealer: Dealer, entries: pa.Table) -> _Hand:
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
    # Small units go last, to even out what large ones have left. Neighbours in this order seldom go
    # to the same small side, so a class with few labels keeps some in train.
    units = query(
        "from units order by labelled = 0, cluster, size desc, label, lot",
        units=units.append_column("lot", [lots]),
    )
    clusters, rows = np.unique(entries["cluster"].to_numpy(), return_inverse=True)
    return _Hand(
        nodes=units["node"].to_numpy(),
        clusters=np.searchsorted(clusters, units["cluster"].to_numpy()),
        sizes=units["size"].to_numpy().copy(),
        labelled=units["labelled"].to_numpy().copy(),
        within=owed(_counts(entries, rows, len(clusters)), np.array(dealer.ratios)),
    )


def _deal(dealer: Dealer, hand: _Hand, overall: Shares) -> tuple[pa.Table, Shares]:
    overall, ratios = overall.copy(), np.array(dealer.ratios)
    sides = deal(hand.clusters, hand.sizes, hand.labelled, ratios, hand.within.copy(), overall)
    return pa.table({"node": hand.nodes, "side": sides.astype(np.int8)}), overall


def _changes(entries: pa.Table, dealt: pa.Table) -> pa.Table:
    entries = entries.filter(entries["changed"])
    sides = entries["side"].to_numpy().copy()
    is_open = sides == OPEN
    sides[is_open] = dealt["side"].to_numpy()[places_in(dealt, "node", entries["node"])[is_open]]
    return entries.select(["segment", "position", "leaks"]).append_column("side", [sides])
