"""What is really new in a run: the topics that were born, and the surges that have begun."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow.compute as pc

from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.trends.kernels import stands_out
from unsupervised_core.trends.records import Trends, Unit
from unsupervised_core.wording import counted

_WHEN = {
    "night": "in this run",
    "day": "on {:%Y-%m-%d}",
    "week": "in the week of {:%Y-%m-%d}",
    "month": "in {:%B %Y}",
}


@dataclass(frozen=True)
class News:
    """A cluster that has far more new items than its past would give it."""

    cluster: int
    event: Literal["born", "surge"]
    items: int
    expected: float
    period: datetime
    unit: Unit

    @property
    def title(self) -> str:
        return "New topic" if self.event == "born" else "Surge"

    def describe(self, noun: str = "item") -> str:
        found = f"{counted(self.items, noun)} {_WHEN[self.unit].format(self.period)}"
        if self.event == "born":
            return found
        usual = f"{self.expected:,.0f}" if self.expected >= 1 else "under 1"
        return f"{found}, against {usual} expected"


def find_news(files: Files, manifest: Manifest) -> list[News]:
    """The greatest first, and one for a cluster at most."""
    if not (manifest.counts.items_new and "trends" in manifest.tables):
        return []
    found = {it.cluster: it for it in (*_surges(files, manifest), *_births(files, manifest))}
    return sorted(found.values(), key=lambda it: (it.expected - it.items, it.cluster))


def _surges(files: Files, manifest: Manifest) -> list[News]:
    record = manifest.section(Trends)
    if not (begun := set(record.surges)):
        return []
    table = files.read_table(manifest.tables["trends"][0])
    return [
        News(it["cluster"], "surge", it["items"], it["expected"], it["period"], record.unit)
        for it in table.filter(table["surge"]).to_pylist()
        if (it["cluster"], it["period"]) in begun
    ]


def _births(files: Files, manifest: Manifest) -> list[News]:
    """A new id is no new topic if it has a few stray items, or just its part of all new ones."""
    counts, changes = manifest.counts, files.read_table(manifest.tables["changes"][0])
    born = changes.filter(pc.equal(changes["event"], "born"))
    ids, new, sizes = (born[it].to_numpy() for it in ("cluster", "new_items", "size"))
    old, all_old = sizes - new, counts.items - counts.items_new
    is_topic = stands_out(new, counts.items_new - new, old, all_old - old, counts.clusters)
    return [
        News(int(cluster), "born", int(items), 0.0, manifest.started, "night")
        for cluster, items in zip(ids[is_topic], new[is_topic], strict=True)
    ]
