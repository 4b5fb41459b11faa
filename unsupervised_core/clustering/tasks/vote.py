"""The neighbour vote: each item takes the cluster that is commonest around it in the k-NN graph.

The lists lie by shard and the labels by segment, so three narrow shuffles join them:

1. Each *group* of list files requests from the segments the labels of the items that it names.
2. Each segment finds its items' nearest centroids, and sends those labels.
3. Each group votes (`kernels.propagation`), and sends the results back. Items of other groups keep
   their first labels meanwhile.

While the centroids stay, only new and edited items vote, and only this run's new lists are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.clustering.kernels.centroids import Assignment
from unsupervised_core.clustering.kernels.id_matching import NEW, positions_of
from unsupervised_core.clustering.kernels.pinned import nearest
from unsupervised_core.clustering.kernels.propagation import Graph, list_length, vote
from unsupervised_core.clustering.model import is_too_far
from unsupervised_core.clustering.tasks.assignment import AssignmentPlan, Segments
from unsupervised_core.clustering.tasks.rows import batches
from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.numerics.threads import batches_by_size
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.arrays import list_matrix, read_vectors
from unsupervised_core.types import Floats, Integers, StoredFile

_Written = tuple[StoredFile | None, ShuffleFile | None]  # what a step keeps, and what it sends


@dataclass(frozen=True)
class Votes:
    """The outcome, as a `Labeller` for the assignment."""

    shuffle: FileShuffle
    nearest: Sequence[StoredFile | None]  # by segment, if it is assigned: an `Assignment`
    results: Sequence[ShuffledRows]  # by segment: position, label
    lasting_ids: Integers | None  # (k,) if old items keep their clusters
    spared: Integers = field(default_factory=lambda: np.empty(0, np.int64))  # These lose no item.

    def __call__(
        self, plan: AssignmentPlan, number: int, rows: Floats, old_ids: Integers
    ) -> tuple[Assignment, Integers]:
        file = self.nearest[number]
        assert file
        first = Assignment(*(it.to_numpy() for it in plan.workspace.files.read_ipc(file).columns))
        labels = _unvoted(first.labels, old_ids, self.lasting_ids)
        if (results := self.shuffle.read(self.results[number])) is None:
            return first, labels
        at, voted = results["position"].to_numpy(), first.labels.copy()
        voted[at] = results["label"].to_numpy()
        stays = is_too_far(rows, plan.centroids, first, voted) | np.isin(first.labels, self.spared)
        if pinned := plan.pinned:
            is_pinned = np.isin(first.labels, pinned.labels) | np.isin(voted, pinned.labels)
            stays |= is_pinned & (old_ids != NEW)
        labels[at] = np.where(stays, first.labels, voted)[at]
        return first, labels


@dataclass(frozen=True)
class VotePlan:
    """What the tasks of a vote share."""

    plan: AssignmentPlan
    shuffle: FileShuffle
    segments: Segments  # all of the run's
    assigned: frozenset[int]  # the numbers of those whose items may vote
    lasting_ids: Integers | None  # (k,) if the centroids are the last run's
    is_continued: bool  # whether the last run's clusters count in the vote

    def run(self, executor: Executor, lists: Sequence[StoredFile]) -> Votes:
        """Let the items of these files of the table `neighbors` vote."""
        voting = [it for it in lists if it.rows and self.plan.items > 1]
        groups = batches_by_size(voting, lambda it: it.rows, SIZES.max_shard_rows)
        if sum(it.rows for it in lists) > SIZES.vote_single_task_rows:
            return self._run(executor, groups)
        return executor.compute([call(self._run, Executor(scheduler="sync"), groups)])[0]

    def _run(self, executor: Executor, groups: list[list[StoredFile]]) -> Votes:
        shuffle, vote_plan, count = self.shuffle, share(self), len(self.segments)
        requests = executor.compute(
            [call(VotePlan._request_labels, vote_plan, *it) for it in enumerate(groups)]
        )
        requested = list(enumerate(shuffle.route(executor, [it for _, it in requests], count)))
        tasks = [
            call(VotePlan._send_each, vote_plan, requested[it], len(groups))
            for it in batches(count)
        ]
        replies = [it for part in executor.compute(tasks, "Voting", unit="parts") for it in part]
        by_group = shuffle.route(executor, [it for _, it in replies], len(groups))
        tasks = [
            call(VotePlan._vote, vote_plan, at, requests[at][0], it)
            for at, it in enumerate(by_group)
        ]
        results = shuffle.route(executor, tasks, count)
        return Votes(shuffle, [it for it, _ in replies], results, self.lasting_ids)

    def _request_labels(self, group: int, lists: list[StoredFile]) -> _Written:
        """Number the group's own items, and then the others that they list, as nodes."""
        files, length = self.plan.workspace.files, list_length(self.plan.items)
        table = pa.concat_tables(files.read_table(it, ["key", "neighbor_keys"]) for it in lists)
        listed = list_matrix(table["neighbor_keys"])[:, :length].reshape(-1)
        nodes = find_rows(table, "key", pa.array(listed)).astype(np.int32)
        outsiders, ranks = np.unique(listed[nodes < 0], return_inverse=True)
        nodes[nodes < 0] = len(table) + ranks
        neighbors = pa.FixedSizeListArray.from_arrays(nodes, len(nodes) // len(table))
        graph = files.write_ipc(
            f"{self.shuffle.folder}/graph-{group}", pa.table({"nodes": neighbors})
        )

        keys = np.concatenate([table["key"].to_numpy(), outsiders])
        order = np.argsort(keys)
        # The segments' ranges of keys may overlap.
        ranges = [(it.keys[0], it.keys[1] + 1) for _, it, _ in self.segments]
        parts = [order[start:stop] for start, stop in np.searchsorted(keys[order], ranges)]
        requested = np.concatenate(parts)
        columns = {
            "key": keys[requested],
            "node": requested.astype(np.int32),
            "has_list": requested < len(table),
            "group": np.full(len(requested), group, np.int32),
            "to": np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts))),
        }
        return graph, self.shuffle.write(f"requests-{group}", pa.table(columns), len(parts))

    def _send_each(self, requested: list[tuple[int, ShuffledRows]], groups: int) -> list[_Written]:
        return [self._send_labels(*it, groups) for it in requested]

    def _send_labels(self, number: int, requested: ShuffledRows, groups: int) -> _Written:
        """An assigned segment also keeps its items' nearest centroids in a file."""
        if not (requested.rows or number in self.assigned):
            return None, None
        _, segment, provenance = self.segments[number]
        plan, files = self.plan, self.plan.workspace.files
        items, file = files.read_table(provenance, ["key", "cluster", "edited"]), None
        old_ids = items["cluster"].fill_null(NEW).to_numpy()
        labels, may_vote = np.zeros(len(items), np.int32), np.zeros(len(items), np.bool_)
        if number in self.assigned:
            found = nearest(
                read_vectors(files, segment.features), old_ids, plan.centroids, plan.pinned
            )
            file = files.write_ipc(f"{self.shuffle.folder}/nearest-{number}", pa.table(vars(found)))
            labels, may_vote = found.labels, (old_ids == NEW) | (self.lasting_ids is None)
            if "edited" in items.column_names:
                may_vote |= items["edited"].fill_null(False).to_numpy()
        if (wanted := self.shuffle.read(requested)) is None:
            return file, None
        at = find_rows(items, "key", wanted["key"])
        wanted, at = wanted.filter(at >= 0), at[at >= 0]
        votes = may_vote[at] & wanted["has_list"].to_numpy()
        columns = {
            "node": wanted["node"],
            "label": _unvoted(labels[at], np.where(votes, NEW, old_ids[at]), self.lasting_ids),
            "old": old_ids[at] if self.is_continued else np.full(len(at), NEW),
            "segment": np.where(votes, number, -1).astype(np.int32),
            "position": at.astype(np.int32),
            "to": wanted["group"],
        }
        return file, self.shuffle.write(f"replies-{number}", pa.table(columns), groups)

    def _vote(self, group: int, graph: StoredFile, by_group: ShuffledRows) -> ShuffleFile:
        neighbors = list_matrix(self.plan.workspace.files.read_ipc(graph)[0])
        replies = self.shuffle.read(by_group)
        assert replies is not None
        nodes = replies["node"].to_numpy()
        labels, old = np.full((2, max(len(neighbors), neighbors.max() + 1)), [[0], [NEW]])
        labels[nodes], old[nodes] = replies["label"], replies["old"]
        voted = vote(labels, old, Graph.of(neighbors))[nodes]
        results = pa.table(
            {"position": replies["position"], "label": voted, "to": replies["segment"]}
        )
        results = results.filter(results["to"].to_numpy() >= 0)
        return self.shuffle.write(f"voted-{group}", results, len(self.segments))


def _unvoted(labels: NDArray[np.int32], old_ids: Integers, ids: Integers | None) -> Integers:
    """Without a vote, an old item keeps its cluster for as long as the centroids' `ids` last."""
    found = labels.astype(np.int64)
    if ids is not None:
        found[old_ids != NEW] = positions_of(old_ids[old_ids != NEW], ids)
    return found
