"""The summary of a committed run, as the terminal, a notebook and Prefect's artifact show it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from unsupervised_core.clustering.records import Clustering
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.ingest.id_matching import REASONS as REPEATS
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.summary import label_facts, split_facts
from unsupervised_core.pipeline.announcements import announcements, top_profiles
from unsupervised_core.pipeline.results import Results
from unsupervised_core.report.records import Page
from unsupervised_core.wording import counted

LARGEST_CLUSTERS, EXAMPLES_PER_CLUSTER = 8, 2
MAX_THEMES, CLUSTERS_PER_THEME = 20, 2
LISTED = 3  # reasons for rejects
COUNTED_REASONS = 1000  # A reason may quote its row, so there can be as many reasons as rows.
NO_STRUCTURE = "found no structure: the items cluster no better than noise, so the cut is arbitrary"


@dataclass(frozen=True)
class RunSummary:
    headline: str
    news: list[tuple[str, str]]  # lines of text, each after its title
    facts: dict[str, str]  # the same, by their titles
    themes: list[dict[str, Any]]  # theme, name, size, and lines about its `clusters`
    largest: list[dict[str, Any]]  # cluster, name, size, examples, and lines of its `profile`

    def tables(self) -> Iterator[tuple[list[str], list[list[list[str]]]]]:
        """The titles and the rows of each table. A cell is a list of lines."""
        details = {
            "clusters": "Its largest clusters",
            "profile": "Sets it apart",
            "examples": "Nearest to its centre",
        }
        for kind, rows in {"theme": self.themes, "cluster": self.largest}.items():
            shown = [key for key in details if any(row.get(key) for row in rows)]
            cells = [
                [[str(it[kind])], [f"{it['size']:,}"], [it["name"]], *(it[key] for key in shown)]
                for it in rows
            ]
            if cells:
                yield [kind.title(), "Items", "Name", *(details[key] for key in shown)], cells


def summarise(results: Results, *, with_items: bool = True) -> RunSummary:
    """`with_items` admits examples, and the cells that profiles quote."""
    manifest, work = results.manifest, results.commit.section(Work)
    counts, features, findings = manifest.counts, manifest.features, manifest.section(Findings)
    clusters = results.table("clusters", ["cluster", "name", "size", "examples"])
    sizes, reasons = clusters["size"].to_pylist(), _reject_reasons(results)
    reduced = f", reduced by {features.reduction.method}" if features.reduction else ""
    chosen = ", their number found from the data" if manifest.job["clusters"] == "auto" else ""
    common = [f"{reason.rstrip('.')} ({count:,})" for reason, count in reasons.most_common(LISTED)]
    defects = ", ".join(f"{count:,} {name}" for name, count in sorted(findings.defects.items()))
    overruled = reasons[REPEATS["label_conflict"]]
    page = manifest.optional_section(Page)

    # A line whose value is empty, zero or None is left out.
    facts: dict[str, Any] = {
        "Rows": f"{counts.rows_in:,} read, {counts.rows_out:,} kept, "
        f"{counts.rows_rejected:,} rejected",
        "Rejected": "; ".join([*common, "others"] if len(reasons) > LISTED else common),
        "Conflicts": overruled
        and f"{counted(overruled, 'row')} whose label a later row of the same id overrules; "
        "see rejects",
        **_changes(results),
        "Features": f"{features.encoder.description}{reduced}: "
        f"{counted(features.dims, 'dimension')}; {counts.rows_embedded:,} embedded, "
        f"{counts.rows_reused:,} reused",
        "Noted": ", ".join(f"{number:,} {what}" for what, number in counts.remarks.items()),
        "Clusters": f"{manifest.job['method']}, {features.metric}{chosen}: sizes {min(sizes):,} to "
        f"{max(sizes):,}, inertia {counts.inertia:,.6g}",
        "Structure": not manifest.section(Clustering).has_structure and NO_STRUCTURE,
        "Neighbours": counts.recall is not None
        and f"{min(manifest.job['neighbors'], counts.items - 1):,} for each item, "
        f"measured recall {counts.recall:.3f}",
        "Duplicates": findings.duplicates
        and f"{counted(findings.duplicates, 'redundant item')}, "
        f"in {counted(findings.duplicate_groups, 'group')}",
        "Defects": defects and f"{defects}; see the column defects of items",
        **label_facts(work),
        **split_facts(work.splits, manifest.run),
        "Seconds": ", ".join(
            f"{stage} {took:.1f}" for stage, took in manifest.seconds.items() if took >= 0.05
        ),
        "Run": f"{manifest.run}, committed {local_time(results.commit.finished)}",
        "Tables": ", ".join(sorted(results.commit.tables)),
        "Store": results.files.root,
        "Report": page
        and page.html
        and results.files.url(page.html.path)
        + ("" if work == manifest.section(Work) else " (without the labelling done since)"),
    }
    largest = clusters.sort_by([("size", "descending"), ("cluster", "ascending")])
    profiles, themes = top_profiles(results) if with_items else {}, _themes(results, clusters)
    announced, others = announcements(results, with_cells=with_items)
    news = [(it.news.title, it.text) for it in announced]
    return RunSummary(
        headline=f"{counted(counts.items, 'item')} in {counted(counts.clusters, 'cluster')}"
        + f" and {counted(len(themes), 'theme')}" * bool(themes),
        news=news + [("More", f"{others:,} in the report and the table trends")] * (others > 0),
        facts={title: fact for title, fact in facts.items() if fact},
        themes=themes[:MAX_THEMES],
        largest=[
            row
            | {"examples": row["examples"][: EXAMPLES_PER_CLUSTER * with_items]}
            | {"profile": [profiles[row["cluster"]]] if row["cluster"] in profiles else []}
            for row in largest.slice(0, LARGEST_CLUSTERS).to_pylist()
        ],
    )


def _themes(results: Results, clusters: pa.Table) -> list[dict[str, Any]]:
    """Largest first."""
    if "themes" not in results.commit.tables:
        return []
    names = dict(zip(clusters["cluster"].to_pylist(), clusters["name"].to_pylist(), strict=True))

    def lines(ids: list[int]) -> list[str]:
        *first, last = (names[it] for it in ids[:CLUSTERS_PER_THEME])
        more = len(ids) - CLUSTERS_PER_THEME
        return [*first, last + f" (and {more:,} more)" * (more > 0)]

    themes = results.table("themes").sort_by([("size", "descending"), ("theme", "ascending")])
    return [row | {"clusters": lines(row["clusters"])} for row in themes.to_pylist()]


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def _reject_reasons(results: Results) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for file in results.files_of("rejects"):
        for it in results.files.read_table(file, ["reason"])["reason"].value_counts().tolist():
            reasons[it["values"]] += it["counts"]
        reasons = Counter(dict(reasons.most_common(COUNTED_REASONS)))
    return reasons


def _changes(results: Results) -> dict[str, str]:
    """Describe what changed since the previous run, if there was one."""
    manifest, counts = results.manifest, results.manifest.counts
    if manifest.builds_on is None:
        return {}
    changes = Counter(results.table("changes", ["event"])["event"].to_pylist())
    if not (counts.items_changed or changes):
        since = local_time(manifest.changed)
        return {"Changes": f"Nothing changed. The items are those of {since}."}
    facts = {
        "Changes": f"{counts.items_new:,} new, {counts.items_edited:,} edited, "
        f"{counts.items_removed:,} removed"
    }
    if novelty := manifest.section(Clustering).novelty:
        facts["New items"] = (
            f"{novelty.far_share:.0%} lie far from every old cluster (5% is usual); median "
            f"distance {novelty.median:.3g}, against {novelty.usual_median:.3g} for the old items"
        )
    began, ended = changes["born"] + changes["split"], changes["merged"] + changes["retired"]
    if began or ended:
        facts["Cluster ids"] = f"{began:,} began and {ended:,} ended; see the table changes"
    return facts
