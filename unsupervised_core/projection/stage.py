"""Start drawing the map. It takes one worker a while, so the next stages go on beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Client

from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.projection.kernels.sample import choose, sample_size
from unsupervised_core.projection.tasks import AXES as AXES
from unsupervised_core.projection.tasks import SHOWN_NEIGHBORS, lay_out
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.vectors import to_matrix
from unsupervised_core.types import Floats, StoredFile

LEAST_DRAWN = 0.5  # A map is drawn anew once more of its items were placed in it than drawn.
_PRIORITY = 10


@dataclass(frozen=True)
class Commission:
    """What map to make."""

    files: Files
    features: Features
    clusters: int
    dims: int
    seed: int
    last: StoredFile | None = None  # the points of the map to continue


class Sketch(NamedTuple):
    sample: Delayed  # key, cluster, segment, position
    points: Delayed  # as in a page's material


def sketch(context: Context, draft: Draft) -> Draft:
    job = context.plan.job
    if not job.report:
        return draft
    last = context.continued(draft.features, "map_dims", "seed")
    commission = Commission(
        context.space.files,
        draft.features,
        draft.counts.clusters,
        job.map_dims,
        job.seed,
        last.page.points if last and last.page else None,
    )
    tasks = plan_map(commission, draft.segments, draft.assigned)
    started = Client.current().persist(list(tasks), priority=_PRIORITY)
    return replace(draft, sketch=Sketch(*started))


def plan_map(
    commission: Commission, segments: Sequence[Segment], items: Sequence[StoredFile]
) -> Sketch:
    shared = share(commission)
    sample = merged(
        lambda *parts: _choose(commission, pa.concat_tables(parts)),
        [call(_choose_in, shared, file, number) for number, file in enumerate(items)],
    )
    rows = [call(_take, shared, it, number, sample) for number, it in enumerate(segments)]
    return Sketch(sample, call(_draw, shared, *rows))


def _choose_in(commission: Commission, items: StoredFile, segment: int) -> pa.Table:
    rows = commission.files.read_table(items, ["key", "cluster"])
    rows = rows.append_column("segment", pa.repeat(segment, len(rows)))
    return _choose(commission, rows.append_column("position", pa.arange(0, len(rows))))


def _choose(commission: Commission, rows: pa.Table) -> pa.Table:
    features, clusters = commission.features, commission.clusters
    size = sample_size(features.dims, clusters, images=features.layout.kind == "image")
    keys, labels = rows["key"].to_numpy(), rows["cluster"].to_numpy()
    return rows.take(choose(keys, labels, size, clusters, commission.seed))


def _take(
    commission: Commission, segment: Segment, number: int, sample: pa.Table
) -> pa.Table | None:
    positions = sample["position"].to_numpy()[sample["segment"].to_numpy() == number]
    if not len(positions):
        return None
    rows = commission.files.read_table(segment.content, ["key", "id", "hash"])
    vectors = commission.files.read_table(segment.features, ["vector"])["vector"]
    return rows.append_column("vector", vectors).take(positions)


def _draw(commission: Commission, *parts: pa.Table | None) -> pa.Table:
    rows = pa.concat_tables(part for part in parts if part is not None).sort_by("key")
    known, drawn = _known(commission, rows)
    found = lay_out(to_matrix(rows["vector"]), commission.features.metric, known, commission.seed)

    def lists(values: np.ndarray) -> pa.ListArray:
        values = values[:, :SHOWN_NEIGHBORS]
        offsets = pa.array(np.arange(len(values) + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, pa.array(values.reshape(-1)))

    return pa.table(
        {
            **{name: rows[name] for name in ("key", "id", "hash")},
            **dict(zip(AXES, found.points.T, strict=False)),
            "drawn": drawn,
            "neighbor_keys": lists(rows["key"].to_numpy()[found.neighbors]),
            "distances": lists(found.distances),
        }
    )


def _known(commission: Commission, rows: pa.Table) -> tuple[Floats, np.ndarray]:
    """Each row's place in the last map or NaN, and whether it counts as drawn from now on."""
    known = np.full((len(rows), commission.dims), np.nan, np.float32)
    if commission.last:
        axes = AXES[: commission.dims]
        last = commission.files.read_table(commission.last, ["key", "hash", "drawn", *axes])
        at = np.searchsorted(last["key"].to_numpy(), rows["key"].to_numpy())
        last = last.take(np.minimum(at, len(last) - 1))
        # An edited item keeps its key, but belongs elsewhere.
        same = last["key"].to_numpy() == rows["key"].to_numpy()
        same &= last["hash"].to_numpy() == rows["hash"].to_numpy()
        drawn = same & last["drawn"].to_numpy()
        if drawn.mean() >= LEAST_DRAWN:
            known[same] = np.stack([last[axis].to_numpy() for axis in axes], axis=1)[same]
            return known, drawn
    return known, np.ones(len(rows), bool)
