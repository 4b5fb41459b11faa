"""Choose the items most worth labelling next."""

import pyarrow as pa

from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.pick.audit import held_keys
from unsupervised_core.labels.pick.tasks.pool import Draw, Part, draw_pool
from unsupervised_core.labels.pick.tasks.selection import pick_from
from unsupervised_core.labels.predict.step import doubts
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.work import Work

MOST_PICKS = 25_000  # With their pool, a worker peaks near 1 GiB.
POOL = 20_000  # items, from which one core picks in a few seconds
_CANDIDATES = 4  # for each pick, at least
_SALT = 1 << 32  # keeps the pool's lots apart from those of audits and splits


def check_budget(manifest: Manifest, budget: int) -> None:
    if min(budget, manifest.counts.items) > MOST_PICKS:
        raise InputError(
            f"One round picks at most {MOST_PICKS:,} items. Lower --budget, and pick again once "
            "their labels are imported."
        )


def choose(desk: Desk, work: Work, budget: int) -> pa.Table:
    """Up to `budget` items, best first: key, id, cluster, and perhaps suggestion and confidence."""
    manifest, absent = desk.manifest, [None] * len(desk.manifest.segments)
    files = zip(
        manifest.tables["items"],
        [segment.features for segment in manifest.segments],
        work.labels.live if work.labels else absent,
        work.splits.live if work.splits else absent,
        doubts(desk, work) or absent,
        strict=True,
    )
    pool = draw_pool(_draw(desk, work, budget), [Part(*it) for it in files])
    task = call(pick_from, budget, manifest.job["seed"], *pool)
    [picks] = compute([task], [manifest.counts.items], desk.progress, "Picking")
    return picks


def _draw(desk: Desk, work: Work, budget: int) -> Draw:
    files, manifest = desk.space.files, desk.manifest
    clusters = [files.read_table(it, ["cluster", "size"]) for it in manifest.tables["clusters"]]
    return Draw(
        files=files,
        metric=manifest.features.metric,
        dims=manifest.features.dims,
        clusters=pa.concat_tables(clusters),
        inertia=manifest.counts.inertia,
        held=held_keys(files, work),
        free=max(POOL, _CANDIDATES * min(budget, MOST_PICKS)),
        taken=POOL,
        # Each round of a large store sees other items.
        seed=manifest.job["seed"] + _SALT * (1 + (work.labels.count if work.labels else 0)),
    )
