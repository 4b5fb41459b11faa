"""Draw the pool that picks come from: all items, or a weighted sample, with one of each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from scipy.linalg import clarkson_woodruff_transform

from unsupervised_core.duplicates.kernels import to_length, to_points
from unsupervised_core.duplicates.tasks.inputs import places_in
from unsupervised_core.engine.tasks import call, merged, share
from unsupervised_core.labels.pick.kernels import coreset as representatives
from unsupervised_core.labels.predict.tasks.label_counts import read_among
from unsupervised_core.store.files import Files
from unsupervised_core.store.vectors import read_vectors, to_column
from unsupervised_core.types import Integers, Metric, StoredFile

_MOST_VALUES = 2**24  # of the pool's vectors: 64 MiB, which one task holds about four times over
_COUNTED_GROUPS = 2**16  # the largest; any other group counts as one item


@dataclass(frozen=True)
class Part:
    """One segment's files."""

    items: StoredFile
    features: StoredFile
    labels: StoredFile | None
    splits: StoredFile | None
    predictions: StoredFile | None


@dataclass(frozen=True)
class Draw:
    """What pool to draw."""

    files: Files
    metric: Metric
    dims: int
    clusters: pa.Table  # cluster, size
    inertia: float
    held: Integers  # the keys of items that belong to an audit
    free: int  # places for the items that may be picked
    taken: int  # and for those with a label
    seed: int

    def places(self, taken: bool) -> int:
        return self.taken if taken else self.free


def draw_pool(draw: Draw, parts: Sequence[Part]) -> list[Delayed]:
    """Each segment's members, or None: key, id, cluster, taken, weight and vector.

    Predictions add suggestion and confidence. The vectors are for Euclidean distances.
    """
    shared = share(draw)
    groups = merged(_join_groups, [call(_groups_in, shared, part) for part in parts])
    drawn = [call(_draw_in, shared, part, number, groups) for number, part in enumerate(parts)]
    sample = call(_weighted, shared, merged(partial(_lowest, draw), drawn))
    return [call(_fetch, shared, part, number, sample) for number, part in enumerate(parts)]


def _read(draw: Draw, part: Part, *columns: str) -> pa.Table:
    """Columns of `items`, and whether each item is taken or held. Neither may be picked.

    A held item covers nothing, since no model learns from it: it belongs to the audit, or has a
    label that leaks or lies outside train.
    """
    items = draw.files.read_table(part.items, ["key", *columns])
    keys = items["key"].to_numpy()
    labelled = draw.files.read_table(part.labels, ["key"])["key"].to_numpy() if part.labels else []
    has_label, held = np.isin(keys, labelled), np.isin(keys, draw.held)
    if part.splits:
        held |= has_label & ~read_among(draw.files, part.splits, "train")
    items = items.append_column("taken", pa.array(has_label & ~held))
    return items.append_column("held", pa.array(held))


def _groups_in(draw: Draw, part: Part) -> pa.Table:
    members = _read(draw, part, "duplicate_group").drop_columns("key").drop_null()
    return _join_groups(members.append_column("members", pa.repeat(1, len(members))))


def _join_groups(*parts: pa.Table) -> pa.Table:
    """The groups that have a taken or held member, and the largest of the others."""
    totals = [("taken", "any"), ("held", "any"), ("members", "sum")]
    groups = pa.concat_tables(parts).group_by("duplicate_group").aggregate(totals)
    groups = groups.rename_columns({f"{name}_{how}": name for name, how in totals})
    groups = groups.sort_by([("members", "descending"), ("duplicate_group", "ascending")])
    large = np.arange(len(groups)) < _COUNTED_GROUPS
    return groups.filter(large | groups["taken"].to_numpy() | groups["held"].to_numpy())


def _draw_in(draw: Draw, part: Part, segment: int, groups: pa.Table) -> pa.Table:
    items = _read(draw, part, "cluster", "distance", "keep")
    # A group's id is the key of the item that is kept, and that item stands for the others.
    places = places_in(groups, "duplicate_group", items["key"])
    group = groups.take(pa.array(places, mask=places < 0))
    taken, held = (pc.coalesce(group[it], items[it]).to_numpy() for it in ("taken", "held"))
    members = group["members"].fill_null(1).to_numpy()
    claims = members * _importance(draw, items)
    rows = {
        "segment": np.full(len(items), segment),
        "position": np.arange(len(items)),
        "taken": taken,
        "members": members,
        "claim": claims,
        "rank": representatives.ranks_of(items["key"].to_numpy(), claims, draw.seed),
    }
    free = ~held
    if part.splits:  # A label of any other item would neither teach nor test.
        free &= read_among(draw.files, part.splits, "train", "validation", "test")
    return _lowest(draw, pa.table(rows).filter(items["keep"].to_numpy() & (taken | free)))


def _importance(draw: Draw, items: pa.Table) -> representatives.Shares:
    sizes = draw.clusters["size"].to_numpy()
    errors = to_length(items["distance"].to_numpy().astype(np.float64), draw.metric) ** 2
    own = sizes[places_in(draw.clusters, "cluster", items["cluster"])]
    return representatives.importance(sizes.sum(), len(sizes), own, errors / (draw.inertia or 1))


def _sides(rows: pa.Table) -> dict[bool, pa.Table]:
    """Taken and free items are sampled apart, so that neither crowds the other out."""
    return {taken: rows.filter(pc.equal(rows["taken"], taken)) for taken in (False, True)}


def _lowest(draw: Draw, *parts: pa.Table) -> pa.Table:
    return pa.concat_tables(
        rows.take(representatives.lowest(rows["rank"].to_numpy(), draw.places(taken)))
        for taken, rows in _sides(pa.concat_tables(parts)).items()
    )


def _weighted(draw: Draw, drawn: pa.Table) -> pa.Table:
    sides = []
    for taken, rows in _sides(drawn).items():
        ranks, claims = rows["rank"].to_numpy(), rows["claim"].to_numpy()
        weights = representatives.weights_of(ranks, claims, draw.places(taken))
        rows = rows.slice(0, len(weights))
        sides.append(rows.append_column("weight", pa.array(weights * rows["members"].to_numpy())))
    return pa.concat_tables(sides)


def _fetch(draw: Draw, part: Part, segment: int, sample: pa.Table) -> pa.Table | None:
    own = sample.filter(pc.equal(sample["segment"], segment))
    if not len(own):
        return None
    positions = own["position"].to_numpy()
    rows = draw.files.read_table(part.items, ["key", "id", "cluster"]).take(positions)
    points = to_points(read_vectors(draw.files, part.features)[positions], draw.metric)
    if (dims := _MOST_VALUES // len(sample)) < draw.dims:  # A random projection keeps distances.
        points = clarkson_woodruff_transform(points.T, dims, np.random.default_rng(draw.seed)).T
    added = {name: own[name] for name in ("taken", "weight")}
    added["vector"] = to_column(points.astype(np.float32))
    if part.predictions:
        predicted = draw.files.read_table(part.predictions, ["label", "confidence"]).take(positions)
        added |= {"suggestion": predicted["label"], "confidence": predicted["confidence"]}
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added)
