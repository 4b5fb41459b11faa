"""Find this run's themes, whose ids follow their items from the last run."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.kernels.centroids import Centroids
from unsupervised_core.clustering.kernels.id_matching import NEW, merge_overlaps
from unsupervised_core.clustering.kernels.themes import ThemePlan, find_themes
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.context import Context
from unsupervised_core.engine.tasks import call
from unsupervised_core.types import Integers


def group_into_themes(
    context: Context, centroids: Centroids, overlaps: Integers, restored: Mapping[int, int | None]
) -> pa.Array:
    """Each centroid's theme, or nulls. `overlaps` are those with the last run's clusters.

    `restored` has an earlier theme for some centroids, to which they return if it still exists.
    """
    job, last = context.plan.job, context.plan.previous
    plan, before = ThemePlan(job.themes, job.seed), dict[int, int]()
    if last:
        is_continued = last.job.get("themes") == job.themes and not job.refit
        plan = ThemePlan(job.themes, job.seed, is_continued, last.section(Clustering).next_theme)
        for file in last.tables.get("themes", ()):
            themes = context.workspace.files.read_table(file, ["theme", "clusters"]).to_pylist()
            before |= {cluster: it["theme"] for it in themes for cluster in it["clusters"]}
    if not plan.wants_themes(len(centroids.vectors), had_themes=bool(before)):
        return pa.nulls(len(centroids.vectors), pa.int64())
    labels, old_ids, items = overlaps.T
    old_themes = np.array([before.get(it, NEW) for it in old_ids.tolist()])
    for label, theme in restored.items():
        if theme in before.values():
            old_themes[labels == label] = theme
    overlaps = merge_overlaps(np.column_stack([labels, old_themes, items]))
    return pa.array(call(find_themes, centroids, overlaps, plan).compute())
