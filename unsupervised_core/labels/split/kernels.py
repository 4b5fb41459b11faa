"""Propagate splits along near-duplicate links, and stratify the items that remain unassigned.

The stratification is greedy, like that of scikit-learn's `StratifiedGroupKFold`. It keeps each
split's deficit, the items that it is short of its share, both within each cluster and overall. Each
group goes to the split with the largest deficit. What rounding leaves over passes to the next
cluster and the next night, so clusters of two or three items fill validation and test too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.types import Doubles, Integers

# A split is its index in SPLIT_NAMES. Up to test, a higher one is costlier to lose items of.
SPLITS = 3
TRAIN, EXCLUDED, UNASSIGNED = 0, 3, -1

# How far the overall deficit may outweigh a cluster's, in items. Half an item is enough to round
# small clusters in turn. Labels are few, and the unlabelled items make up for them.
_OVERALL_WEIGHT, _LABELLED_WEIGHT = 0.5, 2.0


class LinkedSplits(NamedTuple):
    splits: Integers  # UNASSIGNED where a new node is left to the stratification
    roots: Integers  # for such a node, the first node of its connected component
    leaks: NDArray[np.bool_]  # old nodes that yield to a near duplicate in a costlier split


def propagate_splits(splits: Integers, new: NDArray[np.bool_], links: Integers) -> LinkedSplits:
    """Give new nodes the splits of the nodes that (m, 2) links join them to. Old nodes come first.

    A new node starts with its group's split, if that has one. A node that is linked to two splits
    is excluded, and passes nothing on. An old node never changes its split.
    """
    one, other = np.concatenate([links, links[:, ::-1]]).T
    leaks = np.zeros(len(splits), bool)
    both_old = ~new[one] & ~new[other]
    leaks[one[both_old & is_split(splits[other]) & (splits[one] < splits[other])]] = True

    linked, from_old = _to_mask(splits), new[one] & ~new[other] & ~leaks[other]
    np.bitwise_or.at(linked, one[from_old], _to_mask(splits[other[from_old]]))
    splits = np.where(new & (splits != EXCLUDED), _from_mask(linked), splits)
    differ = is_split(splits[one]) & is_split(splits[other]) & (splits[one] != splits[other])
    splits[one[differ & new[one] & new[other] & (one > other)]] = EXCLUDED

    free = (splits[one] == UNASSIGNED) & (splits[other] == UNASSIGNED)
    graph = sparse.coo_array((np.ones(free.sum()), (one[free], other[free])), (len(splits),) * 2)
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    linked, from_new = np.zeros(len(splits), np.int64), (splits[one] == UNASSIGNED) & new[other]
    np.bitwise_or.at(linked, components[one[from_new]], _to_mask(splits[other[from_new]]))
    splits = np.where(splits == UNASSIGNED, _from_mask(linked)[components], splits)
    return LinkedSplits(splits, np.unique(components, return_index=True)[1][components], leaks)


def is_split(splits: Integers) -> NDArray[np.bool_]:
    return (splits >= 0) & (splits < SPLITS)


def _to_mask(splits: Integers) -> Integers:
    return np.where(is_split(splits), 1 << np.maximum(splits, 0), 0)


def _from_mask(masks: Integers) -> Integers:
    return np.array([UNASSIGNED, 0, 1, EXCLUDED, 2, EXCLUDED, EXCLUDED, EXCLUDED])[masks]


def deficits(counts: Integers, ratios: Doubles) -> Doubles:
    """How many items each split is short of its share. `counts` is (..., SPLITS)."""
    return counts.sum(axis=-1, keepdims=True) * ratios - counts


@kernel
def stratify(
    clusters: Integers,
    sizes: Integers,
    labelled: Integers,
    pinned: NDArray[np.bool_],
    ratios: Doubles,
    unpinned_ratios: Doubles,
    by_cluster: Doubles,
    overall: Doubles,
) -> Integers:
    """Assign each group in turn, and update the deficits `by_cluster` and `overall` in place.

    A group has `sizes` items, of which some are `labelled`, and may be `pinned` to train. `overall`
    is (2, SPLITS): the deficits among all items, and among the labelled ones. The other labels make
    up for the pinned ones, by following `unpinned_ratios`.
    """
    splits = np.full(len(sizes), TRAIN, np.int64)
    # Unpinned labels have deficits of their own in each cluster. Unlabelled items even those out.
    labels_by_cluster = by_cluster.copy()
    for group in range(len(sizes)):
        cluster, size, best = clusters[group], sizes[group], -np.inf
        is_unpinned_label = labelled[group] > 0 and not pinned[group]
        local, total, limit = by_cluster[cluster], overall[0], _OVERALL_WEIGHT
        for split in range(SPLITS):
            local[split] += size * ratios[split]
            total[split] += size * ratios[split]
        if is_unpinned_label:
            local, total, limit = labels_by_cluster[cluster], overall[1], _LABELLED_WEIGHT
            for split in range(SPLITS):
                local[split] += size * unpinned_ratios[split]
                total[split] += labelled[group] * unpinned_ratios[split]
        for split in range(0 if pinned[group] else SPLITS):
            deficit = local[split] + min(max(total[split], -limit), limit)
            if ratios[split] > 0 and deficit > best:
                splits[group], best = split, deficit
        by_cluster[cluster, splits[group]] -= size
        overall[0, splits[group]] -= size
        if is_unpinned_label:
            local[splits[group]] -= size
            total[splits[group]] -= labelled[group]
    return splits
