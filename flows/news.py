"""What a night changed, in a few lines."""

from datetime import datetime
from typing import Any

from unsupervised_core.pipeline.results import Results
from unsupervised_core.store.clustering import Novelty

SHOWN = 3  # clusters of each event
TITLES = {
    "born": "Born",
    "split": "Split off",
    "merged": "Merged",
    "retired": "Retired",
    "grew": "Grew",
    "shrank": "Shrank",
}


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def news(results: Results) -> dict[str, str]:
    """Lines by their titles. A store's first run has none."""
    counts, novelty = results.manifest.counts, results.manifest.clustering.novelty
    if results.manifest.builds_on is None:
        return {}
    changes = results.table("changes").to_pylist()
    if not (counts.items_changed or changes):
        since = local_time(results.manifest.changed)
        return {"Changes": f"Nothing changed. The items are those of {since}."}
    clusters = results.table("clusters", ["cluster", "name"]).to_pydict()
    names = dict(zip(clusters["cluster"], clusters["name"], strict=True))
    lines = {
        "Changes": f"{counts.items_new:,} new, {counts.items_edited:,} edited, "
        f"{counts.items_removed:,} removed",
        "New items": _distance(novelty) if novelty else "",
    }
    for event, title in TITLES.items():
        rows = [it for it in changes if it["event"] == event]
        more = [f"{len(rows) - SHOWN:,} more"] * (len(rows) > SHOWN)
        lines[title] = "; ".join([_change(it, names) for it in rows[:SHOWN]] + more)
    return lines


def _distance(novelty: Novelty) -> str:
    return (
        f"{novelty.far_share:.0%} lie far from every old cluster (5% is usual); median distance "
        f"{novelty.median:.3g}, against {novelty.usual_median:.3g} for the old items"
    )


def _change(row: dict[str, Any], names: dict[int, str]) -> str:
    cluster, related = row["cluster"], ", ".join(map(str, row["related"]))
    name = (
        f' "{names[cluster]}"' if names.get(cluster, "") not in ("", f"Cluster {cluster}") else ""
    )
    detail = {
        "split": f"size {row['size']:,}, from {related}",
        "merged": f"size {row['size_before']:,}, into {related}",
        "retired": f"size {row['size_before']:,}",
        "born": f"size {row['size']:,}",
    }.get(row["event"], f"{row['size_before']:,} to {row['size']:,}")
    return f"cluster {cluster}{name} ({detail})"
