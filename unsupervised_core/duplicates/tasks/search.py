"""The order of the steps that find duplicates and outliers. Rows pass through scratch files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, TypeAlias

import dask
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.duplicates.tasks import exact as copies
from unsupervised_core.duplicates.tasks import groups
from unsupervised_core.duplicates.tasks import neighbor_lists as notes
from unsupervised_core.duplicates.tasks import writing as tables
from unsupervised_core.duplicates.tasks.groups import Pile
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.modalities.table import copies as cells
from unsupervised_core.outliers import tasks as clumps
from unsupervised_core.types import StoredFile

# A part's suspects are all compared with each other, so this sets the cost of each.
PART_ROWS = 8_192
PART_BYTES = 24 << 20
_PIVOTS_A_PART = 8  # evens the parts out
_MOST_PIVOTS = 1_024

Compute: TypeAlias = Callable[[Sequence[Delayed]], list[Any]]


@dataclass(frozen=True)
class Search:
    chunks: Sequence[Chunk]
    neighbors: Sequence[StoredFile]  # none without a graph
    sizes: Mapping[int, int] | None  # of the clusters; None if the outlier scores are not needed
    threshold: Callable[[float], float]  # from the spacing
    folder: str  # for the tables
    all_distinct: bool = False  # if that is known ahead


def _in_turn(tasks: Sequence[Delayed]) -> list[Any]:
    return list(dask.compute(*tasks, scheduler="sync", optimize_graph=False))


def find(
    scene: Scene, search: Search, compute: Compute = _in_turn
) -> tuple[float, list[tables.Written]]:
    """Write every segment's tables, and return the threshold with them. `compute` runs tasks."""
    steps = Steps(compute, scene)
    signed = search.chunks
    if cells.needs_forms(scene) and not search.all_distinct:
        [signed] = steps.run(steps.each(cells.write_forms, signed))
    chunks, graph = [share(chunk) for chunk in signed], search.neighbors
    entered, homes, samples = steps.run(
        steps.each(copies.enter, [] if search.all_distinct else chunks),
        steps.each(notes.send_homes, chunks if graph else []),
        steps.each(notes.sample_spacing, graph),
    )
    sample = np.concatenate([np.empty(0), *samples])
    spacing = float(np.median(sample)) if len(sample) else 0.0
    scene = replace(scene, spacing=spacing, threshold=search.threshold(spacing))

    steps, buckets = Steps(compute, scene), range(scene.buckets)
    entered = steps.deliver(entered, scene.buckets)
    met, noted = steps.run(
        steps.each(copies.meet, buckets, entered),
        steps.each(notes.take_notes, range(len(graph)), graph),
    )
    by_key = [steps.deliver(it, scene.buckets) for it in (homes, [it.sent for it in noted])]
    [sent] = steps.run(steps.each(notes.send_home, buckets, *by_key) if graph else [])
    notes_mail = steps.deliver(sent, scene.segments)

    told: Sequence[Any] = [None] * scene.segments
    if not search.all_distinct and (any(met) or any(it.near for it in noted)):
        shared = steps.deliver(met, scene.segments)
        [gathered] = steps.run(steps.each(groups.gather, chunks, shared, notes_mail))
        outcomes = gathered + _group(steps, [it.pile for it in gathered if it.pile])
        judged = steps.deliver([it.verdicts for it in outcomes], scene.buckets)
        [sent] = steps.run(steps.each(copies.pass_on, buckets, entered, judged))
        told = steps.deliver(sent, scene.segments)

    scored = None
    if search.sizes is not None and (closed := sum(it.closed for it in noted)):
        scored = _score_clumps(steps, chunks, notes_mail, search.sizes, closed)
    folder, scored = share(search.folder), share(scored)
    writes = [
        call(tables.write, steps.shared, chunk, folder, mail, verdicts, scored)
        for chunk, mail, verdicts in zip(chunks, notes_mail, told, strict=True)
    ]
    return scene.threshold, compute(writes)


class Steps:
    def __init__(self, compute: Compute, scene: Scene) -> None:
        self.compute, self.scene, self.shared = compute, scene, share(scene)

    def each(self, step: Callable[..., Any], *arguments: Iterable[Any]) -> list[Delayed]:
        return [call(step, self.shared, *own) for own in zip(*arguments, strict=True)]

    def run(self, *kinds: list[Delayed]) -> list[list[Any]]:
        """Run several kinds of task at once."""
        tasks = [task for kind in kinds for task in kind]
        results = iter(self.compute(tasks) if tasks else [])
        return [[next(results) for _ in kind] for kind in kinds]

    def deliver(self, sent: Sequence[Any], outputs: int) -> list[Any]:
        parcels = [it for it in sent if it is not None]
        return self.scene.post.deliver(Crew(), parcels, outputs) if parcels else [None] * outputs


def _group(steps: Steps, piles: Sequence[Pile]) -> list[groups.Outcome]:
    if not piles:
        return []
    mail = split_piles(steps, piles, by_place=False)
    parts = range(len(mail))
    [first] = steps.run(steps.each(groups.meet, parts, mail))
    again: list[groups.Outcome] = []
    if len(parts) > 1 and (piles := [it.pile for it in first if it.pile]):
        mail = split_piles(steps, piles, by_place=True)
        meet_again = partial(groups.meet_again, parts=len(parts))
        [again] = steps.run(steps.each(meet_again, range(len(mail)), mail))
    handed = steps.deliver([it.handed for it in again], len(parts))
    [settled] = steps.run(steps.each(groups.settle, parts, handed))
    return again + settled


def split_piles(steps: Steps, piles: Sequence[Pile], *, by_place: bool) -> list[Any]:
    rows, size = sum(it.file.rows for it in piles), sum(it.size for it in piles)
    parts, pivots = ceil(max(rows / PART_ROWS, size / PART_BYTES)), None
    if by_place:
        pivots = np.concatenate([it.pivots for it in piles])
        pivots = pivots[:: ceil(len(pivots) / min(_MOST_PIVOTS, _PIVOTS_A_PART * parts))]
    shared = share(pivots)
    [sent] = steps.run([call(groups.split, steps.shared, it, parts, shared) for it in piles])
    return steps.deliver(sent, parts)


def _score_clumps(
    steps: Steps,
    chunks: Sequence[Delayed],
    mail: Sequence[Any],
    sizes: Mapping[int, int],
    closed: int,
) -> pa.Table:
    offers = steps.each(clumps.offer, chunks, mail, [share(sizes)] * len(chunks))
    looks = steps.each(clumps.look_around, chunks, [merged(clumps.best, offers)] * len(chunks))
    around = merged(partial(clumps.merge, steps.scene), looks)
    return steps.compute([call(clumps.score, steps.shared, around, closed)])[0]
