"""A run's new topics and surges in words, with which its summary and its webhook begin."""

from dataclasses import dataclass

from unsupervised_core.pipeline.results import Results
from unsupervised_core.profiles.tables import describe, read_distinctive
from unsupervised_core.trends.news import News, find_news

MAX_ANNOUNCED = 5


@dataclass(frozen=True)
class Announcement:
    news: News
    name: str  # of the cluster
    profile: str | None  # its first distinctive row, in words

    @property
    def text(self) -> str:
        name = f' "{self.name}"' * (self.name != f"Cluster {self.news.cluster}")
        profile = f"; {self.profile}" if self.profile else ""
        return f"cluster {self.news.cluster}{name}, {self.news.describe()}{profile}"


def announcements(results: Results, *, with_cells: bool) -> tuple[list[Announcement], int]:
    """The top announcements, and the number of the others. A profile quotes the input's cells."""
    if not (found := find_news(results.files, results.manifest)):
        return [], 0
    names = dict(
        zip(*results.table("clusters", ["cluster", "name"]).to_pydict().values(), strict=True)
    )
    profiles = top_profiles(results) if with_cells else {}
    shown = found[:MAX_ANNOUNCED]
    listed = [Announcement(it, names[it.cluster], profiles.get(it.cluster)) for it in shown]
    return listed, len(found) - len(shown)


def top_profiles(results: Results) -> dict[int, str]:
    """By cluster, what sets it apart most."""
    rows = read_distinctive(results.files, results.manifest.tables, 1).to_pylist()
    return {row["cluster"]: describe(row) for row in rows}
